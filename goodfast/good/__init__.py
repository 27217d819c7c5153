"""GOOD, the guided diffusion plug-in of Zu, Zhao and Qin (AAAI 2026)."""
