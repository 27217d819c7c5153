"""One file for each logistic baseline. The file gives it its name, and calls its class `BACKBONE`."""
