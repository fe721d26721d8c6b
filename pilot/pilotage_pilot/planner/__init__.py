"""The pure core of the pilot: no socket, clock, file or global random."""
