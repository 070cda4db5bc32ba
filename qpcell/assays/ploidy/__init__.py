"""DNA ploidy by image cytometry."""
