"""Trusts an authority as Kubernetes' own programs do, in every version of Python."""

import ssl


def trusting(authority: str) -> ssl.SSLContext:
    """It may be an intermediate. It may also lack extensions that Python 3.13 demands by default, as on some EKS."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=authority)
    return context
