"""Secrets that are built at run time, so that no scanner finds one in this repository."""

import base64
import json
import random
import string

LETTERS = string.ascii_letters + string.digits
UPPER = string.ascii_uppercase + "234567"
HEX = "0123456789abcdef"


def noise(length, seed=0, alphabet=LETTERS):
    chance = random.Random(f"{length}/{seed}")
    return "".join(chance.choices(alphabet, k=length - 1)) + "7"


def github_token(seed=0):
    return "gh" + "p_" + noise(36, seed)


def password(seed=0):
    return "k" + noise(13, seed)


def jwt(header=None):
    parts = (json.dumps(header or {"alg": "HS256"}), json.dumps({"sub": "1234567"}), noise(32))
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def private_key(body=None):
    label = "RSA PRIVATE" + " KEY-----"
    lines = body or [*(noise(64, n) for n in range(4)), "Ab3d=="]
    return "\n".join([f"-----BEGIN {label}", *lines, f"-----END {label}"])
