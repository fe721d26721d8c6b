"""The dashboard: its files, its sessions, and the answers that only its pages need."""
