"""The pages, as a user has them: from an installed wheel, with no network and no Node."""

import os
import signal
import subprocess

from playwright.sync_api import expect

from tests.installed import install
from tests.web.helpers import add_episode

MARKS = {
    "/": ".card img",
    "/episodes/e1": ".overlay",
    "/review": ".overlay",
    "/dashboard": ".growth",
    "/contribute": ".tips",
    "/access": "form",
    "/docs": "summary",
}


def test_an_installed_wheel_serves_every_page_by_itself(embedded, browser, tmp_path):
    add_episode(embedded, tmp_path, "e1")
    programs = install(tmp_path / "venv", "web")
    (static,) = programs.parent.glob("lib/*/site-packages/egoverse/web/static")
    (static / "proof.txt").write_text("from the wheel")
    command = [programs / "egoverse", "web", "--port", "0", "--no-worker"]
    names = {**os.environ, "PATH": ""}
    with subprocess.Popen(command, env=names, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            link = server.stdout.readline().decode().strip()
            origin, asked, statuses = link.partition("login")[0], [], set()
            page = browser.new_page(base_url=origin)
            page.on("request", lambda request: asked.append(request.url))
            page.on("response", lambda answer: statuses.add(answer.status))
            page.goto(link)
            for path, mark in MARKS.items():
                page.goto(path)
                expect(page.locator(mark).first).to_be_visible()
            assert page.request.get("/static/proof.txt").text() == "from the wheel"
            assert all(url.startswith(origin) for url in asked) and max(statuses) < 400
            page.close()
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
