"""Any source of images, as arrays with labels, a fixed order and a fixed split."""
