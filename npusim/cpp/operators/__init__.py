"""Whole operators: a folder whose op_host/ has the definition and the tiling function, and op_kernel/ the kernel."""
