"""The Newton and conic engines, and the certificate that neither is believed without."""
