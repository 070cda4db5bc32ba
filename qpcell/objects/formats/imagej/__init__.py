"""ImageJ ROIs and ROI sets."""
