"""Annotations in XML: ASAP, Aperio ImageScope, HALO and Hamamatsu NDPA."""
