"""Whether another user could have written a file or folder."""

import os
import stat
import sys

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import byref, c_ulong, c_void_p

    _advapi = ctypes.WinDLL("advapi32", use_last_error=True)
    _kernel = ctypes.WinDLL("kernel32")

    FILE_OBJECT, OWNER_AND_ACCESS_LIST, TOKEN_USER, OWN_PROCESS_TOKEN = 1, 5, 1, -4
    ALLOWS, DENIES, ONLY_FOR_CHILDREN = 0, 1, 8
    # These rights change the contents, delete, or change the rights or the owner.
    WRITING = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
    # The system and administrators can change any file, as root can. The others mean "its owner".
    TRUSTED = {"S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"}

    def _account(address: int | None) -> str:
        """The security identifier at ``address``, as Windows spells it."""
        if not address:
            return ""
        _, count, *authority = ctypes.string_at(address, 8)
        parts = (c_ulong * count).from_address(address + 8)
        return "-".join(map(str, ["S-1", int.from_bytes(authority), *parts]))

    def _own_account() -> str:
        user, size = (c_void_p * 32)(), c_ulong()
        token = c_void_p(OWN_PROCESS_TOKEN)
        if not _advapi.GetTokenInformation(
            token, TOKEN_USER, user, ctypes.sizeof(user), byref(size)
        ):
            raise ctypes.WinError(ctypes.get_last_error())
        return _account(user[0])

    def _writers(access_list: c_void_p) -> set[str]:
        """The accounts that may write. An entry is a kind, flags, a size, rights, an account."""
        found, entry, index = set(), c_void_p(), 0
        while _advapi.GetAce(access_list, index, byref(entry)) and (at := entry.value):
            (kind, flags), rights = ctypes.string_at(at, 2), c_ulong.from_address(at + 4).value
            if kind != DENIES and not flags & ONLY_FOR_CHILDREN and rights & WRITING:
                found.add(_account(at + 8) if kind == ALLOWS else "unknown")
            index += 1
        return found

    def is_private(file: str | int) -> bool:
        """Whether a path or an open file is this user's, and no other user can write to it."""
        owner, access_list, whole = c_void_p(), c_void_p(), c_void_p()
        asked = FILE_OBJECT, OWNER_AND_ACCESS_LIST, byref(owner), None, byref(access_list), None
        if isinstance(file, int):
            handle = c_void_p(msvcrt.get_osfhandle(file))
            error = _advapi.GetSecurityInfo(handle, *asked, byref(whole))
        else:
            error = _advapi.GetNamedSecurityInfoW(file, *asked, byref(whole))
        if error:
            raise ctypes.WinError(error)
        try:
            # Without a list, as on FAT, everyone may do anything.
            accounts = {_account(owner.value), *(_writers(access_list) if access_list else [""])}
        finally:
            _kernel.LocalFree(whole)
        return accounts <= {_own_account(), *TRUSTED}

else:

    def is_private(file: str | int) -> bool:
        """Whether a path or an open file is this user's, and no other user can write to it."""
        status = os.stat(file)
        return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
