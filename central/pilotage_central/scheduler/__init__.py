"""The pure core of central: no socket, clock, file or global random."""
