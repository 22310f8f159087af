"""JupyterLab on loopback, and a headless Chromium that drives it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    # Otherwise the cells that are out of sight are not in the page.
    "notebook-extension/tracker": {"windowingMode": "none"},
}
PATIENCE_SECONDS = 120
# anywidget disconnects a widget that takes two seconds to load, as it can on a busy machine.
_PATIENT_TIMEOUTS = f"""{{
    const timeout = AbortSignal.timeout.bind(AbortSignal);
    AbortSignal.timeout = (time) => timeout(Math.max(time, {PATIENCE_SECONDS * 1000}));
}}"""


@contextmanager
def server(folder):
    """Serve a folder with settings of its own. Gives the address and the token."""
    home = folder / ".jupyter"
    for name, settings in _SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    places = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    environment = os.environ | {name: str(home / place) for name, place in places.items()}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={secrets.token_hex(16)}"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    ]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while "is running at" not in (text := (home / "log").read_text()):
            assert process.poll() is None, text
            assert time.monotonic() < deadline, text
            time.sleep(0.1)
        while not (found := [f for f in home.glob("runtime/jpserver-*.json") if f.stat().st_size]):
            assert time.monotonic() < deadline, text
            time.sleep(0.1)
        about = json.loads(found[0].read_text())
        yield f"http://127.0.0.1:{about['port']}", about["token"]
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()


def write_notebook(path, cells):
    """A cell is its source, or a pair of that and its outputs. Nothing signs it as trusted."""
    import nbformat

    pairs = [(cell, []) if isinstance(cell, str) else cell for cell in cells]
    document = nbformat.v4.new_notebook(
        cells=[
            nbformat.v4.new_code_cell(
                source, outputs=[nbformat.v4.new_output("display_data", one) for one in outputs]
            )
            for source, outputs in pairs
        ]
    )
    document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(document, path)


@contextmanager
def jupyterlab(folder):
    """A page that shows JupyterLab, with no document open."""
    from playwright.sync_api import expect, sync_playwright

    assert BROWSER, "Chromium is not on PATH"
    expect.set_options(timeout=PATIENCE_SECONDS * 1000 / 2)
    with server(folder) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=_OFFLINE)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.add_init_script(_PATIENT_TIMEOUTS)
        page.goto(f"{address}/lab?token={token}")
        wait_for_start(page)
        yield page
        browser.close()


def wait_for_start(page):
    page.wait_for_function("() => window.jupyterapp?.restored.then(() => true)")
    page.wait_for_selector("#jupyterlab-splash", state="detached")
    page.evaluate("() => jupyterapp.shell.collapseLeft()")


def open_notebook(page, name):
    """Gives its panel, once its kernel is ready."""
    command_in(page, "docmanager:open", path=name)
    page.wait_for_function("name => jupyterapp.shell.currentWidget?.title.label === name", arg=name)
    wait_for_kernel(page)
    panel = page.evaluate("() => jupyterapp.shell.currentWidget.id")
    return page.locator(f'[id="{panel}"]')


def close_notebooks(page):
    """Without saving them, and with their kernels."""
    page.evaluate(
        """async () => {
            const panels = [...jupyterapp.shell.widgets("main")].filter((one) => one.context);
            for (const panel of panels) panel.dispose();
            await jupyterapp.serviceManager.sessions.shutdownAll();
        }"""
    )


def wait_for_kernel(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )


def restart_kernel(page):
    page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    wait_for_kernel(page)


def command_in(page, name, **arguments):
    page.evaluate(
        "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
        [name, arguments],
    )


def use_theme(page, name):
    command_in(page, "apputils:change-theme", theme=name)
    page.wait_for_selector(f'body[data-jp-theme-name="{name}"]', state="attached")
    page.wait_for_selector("#jupyterlab-splash", state="detached")
