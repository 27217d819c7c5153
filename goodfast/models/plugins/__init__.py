"""One file for each plug-in. The file gives the plug-in its name, and calls its class `PLUGIN`."""
