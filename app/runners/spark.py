"""Starts Spark's master, a worker or the driver, with the job's settings in a configuration folder of its own."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import sys

from .support import SCRATCH, become, cannot_start, settings_of, write_file

_DEFAULTS = "spark-defaults.conf"
# At Spark's default level the job's own output would drown.
_QUIET_LOGGING = """
rootLogger.level = warn
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %p %c{1}: %m%n%ex
"""


def main() -> None:
    settings, home = settings_of("spark"), _spark_home()
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        cannot_start("Spark needs Java; install a JDK, and put it on the job's PATH or in JAVA_HOME")
    env = {"SPARK_CONF_DIR": _configuration(home, settings["conf"])}
    if settings["r"]:
        env["SPARK_SCALA_VERSION"] = _scala_version(home)
        home = _with_sparkr(home)
    env.update(SPARK_HOME=home, PATH=f"{home}/bin:{os.environ.get('PATH', '')}")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    become(settings["command"], env)


def _spark_home() -> str:
    if home := os.environ.get("SPARK_HOME"):
        if not os.path.exists(f"{home}/bin/spark-class"):
            cannot_start(f"SPARK_HOME is {home}, which has no bin/spark-class; correct it or unset it")
        return home
    if not ((package := importlib.util.find_spec("pyspark")) and package.origin):
        cannot_start(f"{sys.executable} has no pyspark; run `pip install pyspark` there, or set SPARK_HOME")
    return os.path.dirname(package.origin)


def _configuration(home: str, conf: dict[str, str]) -> str:
    """The installation's own, with these settings after its defaults."""
    own, folder, before = os.environ.get("SPARK_CONF_DIR") or f"{home}/conf", f"{SCRATCH}/conf", ""
    _link_all(own, folder, but=_DEFAULTS)
    if os.path.exists(f"{own}/{_DEFAULTS}"):
        with open(f"{own}/{_DEFAULTS}", encoding="utf-8", errors="replace") as file:
            before = file.read() + "\n\n"
    if not os.path.lexists(logging := f"{folder}/log4j2.properties"):
        write_file(logging, _QUIET_LOGGING)
    lines = (f"{_escaped(key)}={_escaped(value)}\n" for key, value in conf.items())
    write_file(f"{folder}/{_DEFAULTS}", before + "".join(lines))
    return folder


def _escaped(text: str) -> str:
    """For a Java properties file."""
    return re.sub(r"[\x00-\x20\\=:#!]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _with_sparkr(home: str) -> str:
    """The pyspark package lacks SparkR, which Spark looks for only in its own folder."""
    if not shutil.which("Rscript"):
        cannot_start("Rscript is not on the job's PATH; install R")
    if os.path.isdir(f"{home}/R/lib/SparkR"):
        return home
    found = subprocess.run(["Rscript", "-e", 'cat(find.package("SparkR"))'], capture_output=True, text=True)
    if found.returncode:
        cannot_start("R has no SparkR; install it, for example conda-forge's r-sparkr")
    _link_all(home, joined := f"{SCRATCH}/spark", but="R")
    os.makedirs(f"{joined}/R/lib")
    os.symlink(found.stdout.strip(), f"{joined}/R/lib/SparkR")
    return joined


def _scala_version(home: str) -> str:
    found = re.search(r"scala-library-([0-9]+\.[0-9]+)", " ".join(os.listdir(f"{home}/jars")))
    return found[1] if found else "2.13"


def _link_all(source: str, target: str, but: str) -> None:
    os.makedirs(target)
    for name in os.listdir(source) if os.path.isdir(source) else ():
        if name != but:
            os.symlink(os.path.abspath(f"{source}/{name}"), f"{target}/{name}")
