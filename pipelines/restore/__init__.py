"""Event-guided deblurring and denoising, for video and HDR."""
