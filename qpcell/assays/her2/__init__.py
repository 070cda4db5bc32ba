"""HER2 by dual-probe in-situ hybridisation, in brightfield and fluorescence."""
