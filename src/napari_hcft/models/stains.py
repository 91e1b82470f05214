"""The optical densities of the usual stains in red, green and blue (Ruifrok and Johnston, 2001)."""

HAEMATOXYLIN = (0.65, 0.70, 0.29)
EOSIN = (0.07, 0.99, 0.11)
DAB = (0.27, 0.57, 0.78)
