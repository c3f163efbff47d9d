"""Each has `read(path, reading)`, and all but VOC have `write(sheet, path, reading)`."""
