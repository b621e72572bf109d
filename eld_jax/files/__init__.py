"""Files on a disk or in a bucket: finding, reading, writing and holding them."""
