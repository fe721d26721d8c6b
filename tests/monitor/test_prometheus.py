"""The shipped files, against a real Prometheus."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from pilotage_common.profiles import read_profile
from support import needs
from support.grid import until
from support.web import request

PACKAGING = needs.CHECKOUT / "packaging"


def promtool(*arguments, given=None):
    done = subprocess.run([needs.program("promtool"), *arguments], input=given, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


@contextmanager
def prometheus(grid, folder):
    """Yields a function that answers a query."""
    shutil.copytree(PACKAGING / "prometheus", folder)
    (folder / "pilotage-ca.pem").write_text(read_profile(grid.admin).authority)
    config = folder / "prometheus.yml"
    shipped = config.read_text()
    config.write_text(
        shipped.replace("localhost:8470", f"127.0.0.1:{grid.port}").replace("30s", "1s")
    )
    promtool("check", "config", config)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(query):
        url = f"http://{address}/api/v1/query?{urlencode({'query': query})}"
        with suppress(OSError), build_opener(ProxyHandler({})).open(url) as answer:
            values = (each["value"][1] for each in json.load(answer)["data"]["result"])
            return [float(value) for value in values if value != "NaN"]

    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data"]
    command = [needs.program("prometheus"), *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command) as server:
        try:
            yield ask
        finally:
            server.kill()


def test_the_alerts_pass_their_tests():
    promtool("test", "rules", PACKAGING / "prometheus" / "alerts.test.yml")


def test_every_panel_gets_data(new_grid, tmp_path):
    panels = json.loads((PACKAGING / "grafana" / "pilotage.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "5m") for p in panels for t in p["targets"]]
    grid = new_grid(policy={"min_samples": 2})
    with prometheus(grid, tmp_path / "prometheus") as ask:
        grid.start_pilot("--site=home")
        grid.submit("true", 'Site = "nowhere"; Count = 3;')

        def all_have_data():
            """Rates need work between two scrapes, and estimates need a history."""
            grid.submit("exit 1")
            grid.wait(grid.submit("sleep 1.5", 'Count = 2; Workload = "steady";'))
            queries[:] = [query for query in queries if not ask(query)]
            print("no data yet:", queries)
            return not queries

        until(all_have_data, "data for every query")
        assert ask('pilotage_queue_jobs{site="nowhere", group="default"}') == [3]
        assert ask('up{job="pilotage"}') == [1]
    promtool("check", "metrics", given=request(grid, "GET", "/metrics").body)
