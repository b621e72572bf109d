"""Formats of single images, known by their first bytes."""

import re

HEAD_BYTES = 512
TGA, HEIF = "TGA", "HEIF"

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "PPM": rb"P[1-6f]\s(?:\s|#[^\n]*\n)*+\d++(?:\s|#[^\n]*\n)++\d+\s",
    "AVIF": rb"....ftyp(?:avi[fs]|m[is]f1(?:....){1,6}avi[fs])",
    HEIF: rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "QOI": rb"qoif\0",
    "PSD": rb"8BPS\0",
    "DDS": rb"DDS \x7c\0",
    "SGI": rb"\x01\xda[\0\x01][\x01\x02]",
    "PCX": rb"\x0a[\0\x02\x03\x05]\x01[\x01\x02\x04\x08]",
    "ICO": rb"\0\0\x01\0[\x01-\x20]\0...[\0\xff][\0\x01]\0",
    # It has no mark of its own, so every field of its header has to make sense.
    TGA: rb".(?:\0[\x02\x03\x0a\x0b]\0{4}.|\x01[\x01\x09]....[\x0f\x10\x18\x20])...."
    rb"(?!\0\0)..(?!\0\0)..[\x01\x08\x10\x18\x20][\0-\x3f]",
}
_UNSUPPORTED = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "DICOM": rb".{128}DICM",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Radiance HDR": rb"#\?(?:RADIANCE|RGBE)",
    "FITS": rb"SIMPLE  = ",
    "camera raw": rb"II\*\0....CR|....ftypcrx |FUJIFILMCCD|IIR[OS]|IIU\0",
}
SUPPORTED = tuple(_SIGNATURES)

# DICOM's preamble and Canon's header are TIFF's too, so they come first.
_NAMES = [*_UNSUPPORTED, *_SIGNATURES]
_ANY = re.compile(b"|".join(b"(%b)" % (_UNSUPPORTED | _SIGNATURES)[n] for n in _NAMES), re.DOTALL)


def picture_format(head: bytes) -> str | None:
    found = _ANY.match(head, 0, HEAD_BYTES)
    return _NAMES[found.lastindex - 1] if found and found.lastindex else None
