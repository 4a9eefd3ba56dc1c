"""Written by scripts/standard_modules.py.

Each module is followed by its attributes that are modules of another package: `attribute=module`,
or one word if they have the same name.
"""

TABLE = """
aifc: struct warnings
annotationlib: ast enum keyword types
argparse: _re=re warnings
ast: re
asynchat: asyncore
asyncio.base_events: collections concurrent errno functools heapq itertools socket ssl stat
  threading time traceback warnings weakref
asyncio.base_futures: reprlib
asyncio.base_subprocess: collections signal warnings
asyncio.base_tasks: linecache reprlib traceback
asyncio.constants: enum
asyncio.coroutines: collections inspect traceback types
asyncio.events: contextvars signal socket threading warnings
asyncio.format_helpers: functools inspect reprlib traceback
asyncio.futures: _asyncio concurrent contextvars logging
asyncio.graph: dataclasses io types
asyncio.locks: collections enum
asyncio.log: logging
asyncio.mixins: threading
asyncio.proactor_events: collections io signal socket threading warnings
asyncio.queues: collections heapq
asyncio.runners: contextvars enum functools inspect signal threading
asyncio.selector_events: collections errno functools itertools selectors socket ssl warnings weakref
asyncio.sslproto: collections enum ssl warnings
asyncio.staggered: contextlib typing
asyncio.streams: collections socket warnings weakref
asyncio.tasks: _asyncio concurrent contextvars functools inspect itertools math types warnings
  weakref
asyncio.threads: contextvars functools
asyncio.timeouts: enum
asyncio.trsock: socket
asyncio.unix_events: errno io itertools selectors signal socket stat threading warnings
asyncore: select socket time warnings
base64: binascii re struct
bdb: fnmatch threading weakref
bz2: _compression _streams=compression._common._streams io
cProfile: _lsprof _pyprofile=profile io
calendar: _locale=locale datetime warnings
cgi: html locale tempfile urllib warnings
cgitb: inspect keyword linecache pydoc tempfile time tokenize traceback warnings
chunk: warnings
cmd: inspect string
code: traceback
codeop: warnings
compileall: filecmp py_compile struct
compression._common._streams: io
compression.zstd: _zstd enum
compression.zstd._zstdfile: io
concurrent.futures: _interpreters
concurrent.futures._base: collections logging threading time types weakref
concurrent.futures.interpreter: traceback
concurrent.futures.process: itertools mp=multiprocessing multiprocessing queue threading weakref
concurrent.futures.thread: itertools queue threading types weakref
concurrent.interpreters: _interpreters threading weakref
concurrent.interpreters._queues: _queues=_interpqueues pickle queue time weakref
configparser: contextlib functools io itertools re types warnings
contextlib: _collections_abc=collections.abc abc
contextvars: _collections_abc=collections.abc
crypt: _crypt _string=string errno warnings
csv: re types
ctypes: _sysconfig=sysconfig _types=types
ctypes._aix: path=posixpath re
ctypes._layout: warnings
ctypes.macholib.dylib: re
ctypes.macholib.framework: re
ctypes.util: re tempfile
curses.has_key: _curses
dataclasses: _thread abc annotationlib copy functools inspect itertools keyword re types
dbm: io struct
dbm.dumb: _ast=ast _io=io collections
dbm.sqlite3: sqlite3
dis: collections io types
doctest: _colorize difflib functools inspect linecache pdb re traceback unittest
email._encoded_words: base64 binascii functools re
email._header_value_parser: re urllib
email._parseaddr: calendar time
email._policybase: abc re
email.contentmanager: binascii
email.feedparser: re
email.generator: random re time
email.header: binascii re
email.message: binascii quopri re
email.policy: re
email.quoprimime: re
email.utils: datetime random re socket time urllib
encodings: codecs
enum: bltns=builtins
filecmp: stat
fileinput: io
fnmatch: functools itertools posixpath re
fractions: functools math numbers operator re
ftplib: socket ssl
genericpath: stat
getpass: contextlib io termios warnings
gettext: operator re
glob: contextlib fnmatch functools itertools operator re stat
gzip: _compression _streams=compression._common._streams io struct time weakref zlib
hashlib: _hashlib
hmac: _hashlib=hashlib _hashopenssl=_hashlib _hmac _warnings=warnings
html: _re=re
html.parser: _markupbase re
http.client: collections email errno io re socket ssl
http.cookiejar: _threading=threading copy datetime re time urllib
http.cookies: re string types
http.server: copy datetime email html io itertools mimetypes posixpath select socket socketserver
  time urllib
imaplib: binascii calendar errno random re socket ssl time
imghdr: warnings
imp: machinery=importlib.machinery tokenize types util=importlib.util warnings
importlib: _imp warnings
importlib._abc: abc warnings
importlib._bootstrap: _imp _thread _warnings _weakref
importlib._bootstrap_external: _imp _io _io=io _os=posix _warnings marshal
importlib.abc: abc warnings
importlib.metadata: abc collections contextlib csv email functools inspect itertools json operator
  pathlib posixpath re textwrap types warnings zipfile
importlib.metadata._adapters: email functools re textwrap warnings
importlib.metadata._collections: collections
importlib.metadata._functools: functools types
importlib.metadata._text: re
importlib.resources._common: contextlib functools inspect itertools pathlib tempfile types warnings
importlib.resources._functional: warnings
importlib.resources._legacy: functools pathlib types warnings
importlib.resources.abc: abc io itertools pathlib
importlib.resources.readers: collections contextlib itertools operator pathlib re warnings zipfile
importlib.resources.simple: abc io itertools
importlib.util: _imp functools threading types warnings
inspect: abc ast collections dis enum functools itertools linecache re token tokenize types
io: _io abc
ipaddress: functools
json: codecs
json.decoder: re
json.encoder: re
json.scanner: re
json.tool: argparse re
linecache: functools tokenize
locale: _collections_abc=collections.abc encodings functools re
logging: atexit collections io re threading time traceback warnings weakref
logging.config: errno functools io queue re socket struct threading traceback
logging.handlers: copy io pickle queue re socket struct threading time
lzma: _compression _streams=compression._common._streams io
mailbox: calendar contextlib copy email errno fcntl io socket time warnings
mailcap: re warnings
mimetypes: posixpath urllib
modulefinder: dis io marshal
multiprocessing.connection: _multiprocessing errno io itertools selectors socket struct tempfile
  time
multiprocessing.context: threading
multiprocessing.dummy: array threading weakref
multiprocessing.forkserver: atexit errno selectors signal socket struct threading warnings
multiprocessing.heap: bisect mmap tempfile threading
multiprocessing.managers: array collections queue signal threading time types
multiprocessing.pool: collections itertools queue threading time traceback types warnings
multiprocessing.popen_fork: atexit signal
multiprocessing.popen_forkserver: io
multiprocessing.popen_spawn_posix: io
multiprocessing.process: itertools signal threading
multiprocessing.queues: _multiprocessing collections errno threading time types weakref
multiprocessing.reduction: array copyreg functools io pickle socket
multiprocessing.resource_sharer: signal socket threading
multiprocessing.resource_tracker: _multiprocessing _posixshmem base64 json signal threading time
  warnings
multiprocessing.shared_memory: _posixshmem errno mmap secrets struct types
multiprocessing.sharedctypes: weakref
multiprocessing.spawn: runpy types
multiprocessing.synchronize: _multiprocessing tempfile threading time
multiprocessing.util: atexit itertools threading weakref
netrc: shlex stat
nntplib: collections datetime re socket ssl warnings
ntpath: genericpath stat
nturl2path: warnings
opcode: _opcode
optparse: textwrap
os: abc st=stat
os.path: errno genericpath stat
pathlib: fnmatch functools grp io ntpath operator posixpath pwd re warnings
pathlib._abc: functools
pathlib._local: grp io ntpath operator posixpath pwd warnings
pathlib._os: fcntl posix
pdb: _colorize _pyrepl asyncio atexit bdb cmd code codeop dis functools glob inspect io itertools
  json linecache pprint re selectors signal socket stat tempfile textwrap threading token tokenize
  traceback types typing weakref
pickle: _compat_pickle codecs io re
pickletools: codecs io pickle re
pipes: re tempfile warnings
pkgutil: warnings zipimport
platform: collections functools itertools re
plistlib: binascii codecs datetime enum itertools re struct
poplib: errno re socket ssl
posixpath: errno genericpath stat
pprint: _collections=collections _dataclasses=dataclasses _types=types re
profile: io marshal time
pstats: marshal re time
pty: tty
py_compile: enum traceback
pyclbr: ast
pydoc: ast inspect io pkgutil platform re sysconfig textwrap time tokenize urllib warnings
queue: threading types
random: _random
re: _sre copyreg enum functools
re._compiler: _sre
rlcompleter: atexit inspect keyword re readline types warnings
runpy: io
sched: heapq threading time
secrets: base64 binascii
selectors: math select
shelve: collections
shlex: re
shutil: collections errno fnmatch posix stat warnings
signal: _signal
site: _sitebuiltins errno io io=_io stat
smtpd: asynchat asyncore collections errno getopt socket time
smtplib: base64 copy datetime email hmac io re socket ssl
sndhdr: warnings
socket: _socket array errno io selectors
socketserver: selectors socket threading
sqlite3: collections datetime time
sqlite3.dbapi2: collections datetime time
sre_compile: _=re._compiler _parser=re._parser _sre warnings
sre_constants: _=re._constants warnings
sre_parse: _=re._parser warnings
ssl: _socket=socket _ssl base64 errno warnings
statistics: _random=random math numbers random
string: _re=re _string
stringprep: unicodedata
subprocess: contextlib errno fcntl io locale select selectors signal threading time types warnings
sunau: warnings
symtable: _symtable weakref
sysconfig: threading
tabnanny: tokenize
tarfile: copy grp io pwd re stat struct time warnings
telnetlib: selectors socket warnings
tempfile: _errno=errno _functools=functools _io=io _stat=stat _thread _types=types
  _warnings=warnings _weakref=weakref
textwrap: re
threading: _contextvars functools warnings
timeit: gc itertools time
tokenize: _itertools=itertools _tokenize collections functools re
tomllib._parser: string
tomllib._re: re
trace: dis gc inspect io linecache pickle sysconfig threading token tokenize
traceback: _colorize codeop collections io itertools keyword linecache textwrap tokenize warnings
tracemalloc: fnmatch linecache pickle
typing: _lazy_annotationlib=annotationlib collections contextlib copyreg functools operator
  stdlib_re=re types warnings
unittest._log: collections logging
unittest.async_case: asyncio contextvars inspect warnings
unittest.case: collections contextlib difflib functools pprint re time traceback types warnings
unittest.loader: functools inspect re traceback types warnings
unittest.main: argparse warnings
unittest.mock: asyncio contextlib inspect io pkgutil pprint threading
unittest.result: io traceback
unittest.runner: time warnings
unittest.signals: signal weakref
urllib.error: io
urllib.parse: functools ipaddress math re types warnings
urllib.request: base64 bisect contextlib email hashlib http io posixpath re socket ssl string
  tempfile time warnings
urllib.response: tempfile
urllib.robotparser: collections re
uu: binascii warnings
uuid: _uuid platform time
venv: logging shlex sysconfig types
wave: struct
weakref: _collections_abc=collections.abc itertools
webbrowser: shlex threading warnings
wsgiref.handlers: time
wsgiref.headers: re
wsgiref.simple_server: urllib
wsgiref.util: posixpath
wsgiref.validate: re warnings
xdrlib: struct warnings
xml.dom.minidom: io
xml.dom.xmlbuilder: copy
xml.etree.ElementInclude: copy
xml.etree.ElementPath: re
xml.etree.ElementTree: collections contextlib io re warnings weakref
xml.sax.saxutils: codecs io urllib
xmlrpc.client: base64 errno expat=xml.parsers.expat gzip http time urllib
xmlrpc.server: fcntl html http pydoc re socketserver traceback
zipapp: contextlib pathlib stat zipfile
zipfile: binascii bz2 contextlib io itertools lzma pathlib posixpath re stat struct threading time
  zlib zstd=compression.zstd
zipfile._path: contextlib io itertools pathlib posixpath re stat
zipfile._path.glob: re
zipimport: _bootstrap=importlib._bootstrap _bootstrap_external=importlib._bootstrap_external _imp
  _io _io=io _warnings marshal time
zoneinfo._common: struct
zoneinfo._tzpath: sysconfig
zoneinfo._zoneinfo: bisect calendar collections functools re weakref
"""
