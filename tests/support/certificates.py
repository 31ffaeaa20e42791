"""A certificate for this machine, from an authority that nobody trusts."""

from types import SimpleNamespace

import trustme


def certificates(folder):
    files = SimpleNamespace(**{n: folder / f"{n}.pem" for n in ("authority", "certificate", "key")})
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1", "localhost")
    authority.cert_pem.write_to_path(files.authority)
    issued.cert_chain_pems[0].write_to_path(files.certificate)
    issued.private_key_pem.write_to_path(files.key)
    return files
