"""The files that `tilewright emit` copies beside a kernel. They need nothing of Tilewright."""
