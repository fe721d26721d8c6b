"""Job payloads, in Perl because it starts quickly and every user may run it."""


def perl(code):
    assert "'" not in code
    return f"exec perl -e '$| = 1; {code}'"


def hold(megabytes, until="sleep 600"):
    return perl(f'vec($m, {megabytes} * 2**20 - 1, 8) = 1; print "holding\\n"; {until}')


def grow(megabytes_a_second=None):
    """Grows without end, as fast as it can or at the given rate."""
    pause = f"select(undef, undef, undef, 0.01) while $n * 8 > (now() - $t) * {megabytes_a_second};"
    return perl(
        'sub now { open my $f, "/proc/uptime"; 0 + <$f> } $t = now(); print "growing\\n";'
        f"while (1) {{ vec($m[$n++], 8 * 2**20 - 1, 8) = 1;"
        f"{pause if megabytes_a_second else ''} }}"
    )


def share(megabytes, workers, seconds):
    return perl(
        f"vec($m, {megabytes} * 2**20 - 1, 8) = 1;"
        f"for (1..{workers}) {{ fork or do {{ vec($own, 2**22, 8) = 1; sleep {seconds}; exit }} }}"
        "1 while wait > 0"
    )


BURN = perl("1 while 1")
