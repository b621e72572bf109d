"""Every command and public call, timed beside the last release and its peers."""
