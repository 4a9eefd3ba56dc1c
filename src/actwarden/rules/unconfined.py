"""What only the kernel makes harmless, and so is refused where there is no confinement."""

from actwarden.rules.checks import deserialization, dynamic_code, process

ID = "unconfined"
MESSAGE = "Files and the operating system cannot be used here."
HINT = "Keep the data in variables, and use the tools."

MODULES = (
    *("os", "posix", "nt", "pathlib", "shutil", "glob", "tempfile", "fileinput", "filecmp"),
    *("linecache", "mmap", "shelve", "dbm", "sqlite3", "mailbox", "netrc", "zipimport", "zipapp"),
    *("posixpath", "ntpath", "genericpath", "platform", "signal", "resource", "fcntl", "getpass"),
    *("pwd", "grp", "pty", "tty", "termios", "syslog", "winreg", "subprocess", "multiprocessing"),
    *("socket", "socketserver", "ssl", "http.client", "http.server", "urllib.request", "ftplib"),
    *("smtplib", "imaplib", "poplib", "telnetlib", "xmlrpc", "webbrowser", "logging.handlers"),
    *("logging.config", "requests", "httpx", "aiohttp", "urllib3", "ctypes", "cffi", "importlib"),
    *("runpy", "pkgutil", "pydoc", "gc", "pickle", "marshal", "joblib", "tarfile", "zipfile"),
    *("timeit", "doctest", "cProfile", "profile", "pstats", "pdb", "code", "pyarrow.fs"),
    "concurrent.interpreters",
)
_IN_SYS = (
    *("_*", "modules", "path*", "meta_path", "*hook", "*hooks", "settrace", "setprofile"),
    *("call_tracing", "monitoring", "remote_exec", "setdlopenflags", "exit", "stdin", "argv"),
    *("orig_argv", "executable", "*prefix", "last_*"),
)
# A pattern cannot see arguments, so these are refused even where they would only return text.
_WRITTEN_FORMS = (
    *("csv", "excel", "feather", "hdf", "parquet", "pickle", "sql", "json", "html", "xml"),
    *("latex", "markdown", "stata", "orc", "clipboard", "netcdf", "zarr", "file"),
)
CALLS = (
    *(f"sys.{name}" for name in _IN_SYS),
    *process.CHECK.names,
    *dynamic_code.CHECK.names,
    *deserialization.CHECK.names,
    # Whoever owns it: a Path that the executor holds looks like any value of the action's own.
    *("open", "breakpoint", "get_ipython", "*.open", "io.FileIO", "io.open_code", "*.OpenWrapper"),
    *("gzip.GzipFile", "bz2.BZ2File", "lzma.LZMAFile", "logging.FileHandler", "argparse.FileType"),
    "compression.zstd.*ZstdFile",
    *("configparser.*Parser.read", "xml.*.parse", "xml.*.iterparse", "asyncio.open_*connection"),
    *("asyncio.start_*server", "pandas.*read_*", "pandas.HDFStore", "pandas.Excel*"),
    *("numpy.load*", "numpy.save*", "numpy.genfromtxt", "numpy.fromfile", "numpy.memmap"),
    *(
        "scipy.io",
        "sklearn.datasets.fetch_*",
        "sklearn.datasets.load_files",
        "seaborn.load_dataset",
    ),
    *("networkx.read_*", "networkx.write_*", "pyarrow.*read_*", "pyarrow.*write_*"),
    *("openpyxl.load_workbook", "*.imread", "*.imsave", "*.savefig", "*.save", "*.tofile"),
    *(f"*.to_{form}" for form in _WRITTEN_FORMS),
    *(f"*.write_{form}" for form in (*_WRITTEN_FORMS, "image")),
    *("polars.read_*", "polars.scan_*", "numpy.fromregex", "numpy.*.open_memmap", "xml.*.write"),
    *("*.read_text", "*.read_bytes", "*.write_text", "*.write_bytes"),
)
