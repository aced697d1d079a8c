"""A site on loopback that speaks TLS, under a certificate authority of its own."""

import re
import ssl
import subprocess

from tests.support.servers import Site, read_exactly, read_head

_NEW_CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


class SecureSite(Site):
    """With `behind_connect` it first plays the user's proxy, and is then whatever host was asked for."""

    def __init__(self, directory, host, text, behind_connect=False):
        self.authority = directory / "ca.pem"
        script = f"""
            {_NEW_CERTIFICATE} -subj /CN=test -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign &&
            {_NEW_CERTIFICATE} -subj /CN={host} -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE
        """
        subprocess.run(script, shell=True, cwd=directory, check=True, capture_output=True)
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(directory / "site.pem", directory / "site.key")
        self._behind_connect = behind_connect
        super().__init__(text)

    def _answer(self, sock):
        if self._behind_connect:
            read_head(sock)
            sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with self._context.wrap_socket(sock, server_side=True) as secure:
            super()._answer(secure)
            if length := re.search(r"(?i)content-length: (\d+)", self.heads[-1]):
                read_exactly(secure, int(length[1]))  # closing with it unread would reset the connection
