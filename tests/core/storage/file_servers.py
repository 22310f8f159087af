"""A program that serves a folder by FTP and by SFTP on loopback, and prints the two ports.

It ends when its input does. The user's name chooses the server's habits:

- "posix" renames as rename(2) does.
- "strict" never renames onto a name that exists, like Windows, and SFTP without its extensions.
- "fixed" may not rename at all.
- "terse" has no MLSD, and lists names that start with a dot only for `LIST -a`, like vsftpd.
"""

import asyncio
import errno
import logging
import os
import sys
import threading

HOST, PASSWORD = "127.0.0.1", "a-dummy-password"
USERS = ("posix", "strict", "fixed", "terse")


def _serve_ftp(folder):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.filesystems import AbstractedFS
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    class Disk(AbstractedFS):
        def rename(self, source, target):
            if self.cmd_channel.username == "strict" and os.path.exists(target):
                raise FileExistsError(errno.EEXIST, "File exists")
            super().rename(source, target)

        def listdir(self, path):
            found = super().listdir(path)
            if self.cmd_channel.username != "terse":
                return found
            if self.cmd_channel.lists_all:
                return [".", "..", *found]
            return [name for name in found if not name.startswith(".")]

        def open(self, path, mode):
            if os.path.exists(f"{path}.forbidden"):
                raise PermissionError(errno.EACCES, "Permission denied")
            return super().open(path, mode)

    class Handler(FTPHandler):
        authorizer, abstracted_fs, auth_failed_timeout = DummyAuthorizer(), Disk, 0.001

        def pre_process_command(self, line, command, argument):
            if self.username == "terse":
                if command == "MLSD":
                    return self.respond("500 Unknown command.")
                self.lists_all = argument.startswith("-a ")
                argument = argument.removeprefix("-a ")
            return super().pre_process_command(line, command, argument)

    for user in USERS:
        rights = "elradmw" if user == "fixed" else "elradmwf"
        Handler.authorizer.add_user(user, PASSWORD, folder, rights)
    server = FTPServer((HOST, 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.address[1]


async def _serve_sftp(folder):
    import asyncssh

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return username in USERS and password == PASSWORD

    class Disk(asyncssh.SFTPServer):
        def __init__(self, channel):
            super().__init__(channel, chroot=os.fsencode(folder))
            self._user = channel.get_extra_info("username")

        def posix_rename(self, source, target):
            if self._user != "posix":
                raise asyncssh.SFTPOpUnsupported("Unsupported request")
            super().posix_rename(source, target)

        def rename(self, source, target):
            if self._user == "fixed":
                raise asyncssh.SFTPPermissionDenied("Permission denied")
            super().rename(source, target)

    keys = [asyncssh.generate_private_key("ssh-ed25519")]
    server = await asyncssh.create_server(
        Login, HOST, 0, server_host_keys=keys, sftp_factory=Disk, gss_host=None, config=None
    )
    return server.get_port()


async def _main(folder):
    logging.basicConfig(level=logging.ERROR)
    print(_serve_ftp(folder), await _serve_sftp(folder), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1]))
