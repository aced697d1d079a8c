"""The places in a command, a header or a URL where a secret goes, as patterns for `recognition.py`."""

_ARGUMENT = r"""(?P<value>'[^'\n]+'|"[^"\n]+"|\\"[^"\n]+\\"|[^\s;&|()<>"'`\\-][^\s;&|()<>"'`\\]*)"""
_OPTIONS = r"\b(?:[^\n;|]|\\\n){0,400}?\s"
_SCHEME = r"(?:bearer|basic|token|bot|api-?key)"
_HEADER_VALUE = r"(?P<value>[\w$.~+/=:-]{6,})"
_SECRET_HEADER = rf"""\\?["'](?i:authorization|cookie|[\w-]*(?:token|key|secret)): *(?!\w+ ){_HEADER_VALUE}"""
# (what to call it, a word that the text must have, the pattern)
BY_PROGRAM = (
    ("password of mysql", "mysql", rf"\bmysql\w*{_OPTIONS}-p{_ARGUMENT}"),
    ("password of mariadb", "mariadb", rf"\bmariadb\w*{_OPTIONS}-p{_ARGUMENT}"),
    ("password of sshpass", "sshpass", rf"\bsshpass +-p *{_ARGUMENT}"),
    ("password of redis-cli", "redis-cli", rf"\bredis-cli{_OPTIONS}-a +{_ARGUMENT}"),
    (
        "password of a login",
        "-p ",
        rf"\b(?:(?:docker|podman|helm|az|oc) (?:\w+ )?login|mongo\w*){_OPTIONS}-p +{_ARGUMENT}",
    ),
    ("password of a command", " -P", rf"\b(?:sqlcmd|bcp|ipmitool|mosquitto_[ps]ub){_OPTIONS}-P *{_ARGUMENT}"),
    ("password of lftp", "lftp", rf"\blftp{_OPTIONS}-u +[\w.@-]+,{_ARGUMENT}"),
    ("password of smbclient", "smbclient", rf"\bsmbclient{_OPTIONS}-U +[\w.@/-]+%{_ARGUMENT}"),
    ("password of freerdp", "freerdp", rf"freerdp\d?{_OPTIONS}/p:{_ARGUMENT}"),
    ("token of vault", "vault login", r"\bvault login +(?P<value>\w[\w.-]{7,})(?![\w.=-])"),
    (
        "password in an address",
        "@",
        r"""=["']?[\w.-]+:(?P<value>[^\s:/@"'`$]{4,})@(?:tcp\(|[\w.-]+(?::\d|/))""",
    ),
    ("password of LDAP", "ldap", rf"\bldap[a-z]+{_OPTIONS}-w +{_ARGUMENT}"),
    ("password of openssl", "pass:", rf"-pass(?:in|out|word)? +pass:{_ARGUMENT}"),
    ("password of sudo", "sudo", rf"\becho +{_ARGUMENT} *\| *sudo +-\w*S"),
    ("piped password", "--", rf"\becho +{_ARGUMENT} *\|[^\n;|]{{0,400}}--(?:password-stdin|with-token)"),
    (
        "password of curl",
        "curl",
        rf"""\bcurl{_OPTIONS}(?:-[a-zA-Z]*u *|--user[ =])\\?["']?[^\s:"']*:{_ARGUMENT}""",
    ),
    ("password of a .netrc", "machine", rf"\bmachine\s+\S+\s+login\s+\S+\s+password\s+{_ARGUMENT}"),
    (
        "authorization header",
        "uthorization",
        rf"""(?i)authorization["']?: *\\?["']?{_SCHEME} +{_HEADER_VALUE}""",
    ),
    ("secret header", "-H", rf"-H *{_SECRET_HEADER}"),
    ("secret header", "--header", rf"--header[ =]+{_SECRET_HEADER}"),
    ("bearer token", "Bearer ", r"\bBearer +(?=[\w.~+/-]*\d)(?P<value>[\w.~+/-]{12,}=*)"),
)
_OPTION = rf"(?<![\w-])(?P<name>--[a-z][a-z-]{{2,40}}) +{_ARGUMENT}"
_CONFIG_SET = (
    rf"\b(?:config(?:ure)?(?: set| --global)+|zstyle \S+) +(?:\S*[^\w\s-])?(?P<name>[\w-]+) +{_ARGUMENT}"
)
_ECHOED = (
    rf"""\b(?P<name>\w{{1,80}})="?\$\((?:echo|printf) +(?:-n +)?{_ARGUMENT} *[|)]"""  # as for `| base64 -d`
)
# Here it is the name that tells whether the value is a secret.
BY_NAME = (_OPTION, _CONFIG_SET, _ECHOED)
_XML_GAP = r"\s*+(?:<!--[^<>]*+>\s*+)*+"
_XML_TEXT = rf"{_XML_GAP}(?:<!\[CDATA\[(?P<data>(?s:.{{1,4000}}?))\]\]>|(?P<value>[^<]++)){_XML_GAP}"
XML_ELEMENTS = (
    rf"<(?P<name>[\w.-]++)(?: [^<>]*+)?>{_XML_TEXT}</(?P=name)>",
    rf"<name>\s*+(?P<name>[\w.-]++)\s*+</name>\s*+<value>{_XML_TEXT}",  # such as a header in Maven's settings
)

# Over HTTP the user name alone may be the token.
URL_CREDENTIALS = r"""://(?:(?<=http://)|(?<=https://)|(?=[^/@\s]*:))((?:[^/@\s"'`(){}]|(?<=\$)\{\w+\})+)@"""
CONDA_TOKEN = r"https?://[^/\s]+(/t/[\w-]{8,})"
