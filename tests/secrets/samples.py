"""Made-up credentials and harmless look-alikes, for measuring a secret scanner.

The set is model-labelled and was written apart from the rules: the model that wrote it saw
neither the scanner nor its tests. Formats come from its memory and were not checked against the
providers. Every secret is drawn at run time from a seeded generator, and none was ever issued.
Private keys have the right envelope around random numbers, so they are not usable keys.

Templates use three marks:

    ^       a seam, removed at run time, that keeps a prefix from appearing whole in this file
    <h32>   32 random characters of alphabet "h" (ALPHABETS); <uuid> and such are in BUILDERS
    <S>     the place of the secret, which is the only credential in its snippet
"""

import base64
import json
import random
import re
import string
import textwrap
import uuid
import zlib
from typing import NamedTuple
from urllib.parse import quote


class Sample(NamedTuple):
    """A snippet and the credential in it; `secret` is None for a harmless look-alike."""

    kind: str
    text: str
    secret: str | None


BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
BECH32 = "".join(["qpzry9x8", "gf2tvdw0", "s3jn54kh", "ce6mua7l"])
ALPHABETS = {
    "a": BASE62,
    "b": BASE62 + "+/",
    "c": string.ascii_letters,
    "d": string.digits,
    "h": string.digits + "abcdef",
    "H": string.digits + "ABCDEF",
    "l": string.ascii_lowercase,
    "n": string.ascii_lowercase + string.digits,
    "N": string.ascii_uppercase + string.digits,
    "T": string.ascii_uppercase + "234567",
    "u": BASE62 + "-_",
}
WORDS = [
    "otter",
    "maple",
    "gravel",
    "comet",
    "walnut",
    "harbor",
    "violet",
    "tundra",
    "pickle",
    "lantern",
    "ember",
    "quartz",
]


def _chars(rng, alphabet, length):
    return "".join(rng.choices(ALPHABETS[alphabet], k=length))


def _b64(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def _b64url(data):
    return _b64(data).replace("+", "-").replace("/", "_").rstrip("=")


def _json(value):
    return json.dumps(value, separators=(",", ":"))


def _uuid(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def _password(rng):
    return _chars(rng, "a", 6) + rng.choice("!*_-") + _chars(rng, "a", rng.randint(6, 12))


def _human_password(rng):
    first, second = rng.sample(WORDS, 2)
    return f"{first.title()}{second.title()}{rng.randint(10, 9999)}!"


def _checksummed(rng):
    """Thirty characters and their CRC-32 in base 62, as GitHub and npm end their tokens."""
    body = _chars(rng, "a", 30)
    crc = zlib.crc32(body.encode())
    return body + "".join(BASE62[crc // 62**place % 62] for place in range(5, -1, -1))


def _jwt(rng, alg="HS256", **claims):
    issued = rng.randint(1_730_000_000, 1_760_000_000)
    body = {**(claims or {"sub": _uuid(rng)}), "iat": issued, "exp": issued + 315_360_000}
    signature = rng.randbytes(256 if alg == "RS256" else 32)
    return ".".join(map(_b64url, [_json({"alg": alg, "typ": "JWT"}), _json(body), signature]))


def _macaroon(rng):
    caveat = _json([3, _uuid(rng)]).encode()
    head = b"\x02\x01\x08pypi.org\x02\x24" + _uuid(rng).encode() + b"\x00\x02"
    return _b64url(head + bytes([len(caveat)]) + caveat + b"\x00\x00\x06\x20" + rng.randbytes(32))


def _bech32(rng, prefix):
    data = [rng.randrange(32) for _ in range(51)] + [rng.choice([0, 16])]
    expanded = [ord(c) >> 5 for c in prefix] + [0] + [ord(c) & 31 for c in prefix]
    check = 1
    for value in expanded + data + [0] * 6:
        top, check = check >> 25, (check & 0x1FFFFFF) << 5 ^ value
        for bit, mask in enumerate([0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3]):
            if top >> bit & 1:
                check ^= mask
    data += [(check ^ 1) >> shift & 31 for shift in range(25, -1, -5)]
    return prefix + "1" + "".join(BECH32[value] for value in data)


def _der(tag, *parts):
    body = b"".join(parts)
    size = len(body).to_bytes(1 if len(body) < 256 else 2, "big")
    return bytes([tag]) + (size if len(body) < 128 else bytes([128 + len(size)]) + size) + body


def _der_int(rng, size):
    return _der(2, b"\x00", bytes([rng.randrange(128, 256)]), rng.randbytes(size - 1))


def _armor(label, data, width=64, head=(), tail=()):
    rule = "-" * 5
    lines = [*head, *textwrap.wrap(_b64(data), width), *tail]
    return "\n".join([f"{rule}BEGIN {label}{rule}", *lines, f"{rule}END {label}{rule}"])


PRIVATE = " ".join(["PRIVATE", "KEY"])
VERSION_0 = _der(2, b"\x00")
EXPONENT = _der(2, b"\x01\x00\x01")
RSA_ID = _der(48, _der(6, bytes([42, 134, 72, 134, 247, 13, 1, 1, 1])), _der(5))
P256_ID = _der(6, bytes([42, 134, 72, 206, 61, 3, 1, 7]))


def _rsa(rng):
    rest = [_der_int(rng, size) for size in (256, 128, 128, 128, 128, 128)]
    return _der(48, VERSION_0, _der_int(rng, 256), EXPONENT, *rest)


def _pkcs8(rng):
    return _armor(PRIVATE, _der(48, VERSION_0, RSA_ID, _der(4, _rsa(rng))))


def _ec(rng):
    point = _der(161, _der(3, b"\x00\x04", rng.randbytes(64)))
    body = _der(48, _der(2, b"\x01"), _der(4, rng.randbytes(32)), _der(160, P256_ID), point)
    return _armor(f"EC {PRIVATE}", body)


def _public(rng):
    return _der(48, RSA_ID, _der(3, b"\x00", _der(48, _der_int(rng, 256), EXPONENT)))


def _certificate(rng):
    return _armor("CERTIFICATE", _der(48, _der(48, rng.randbytes(500), _public(rng))))


def _wire(*fields):
    return b"".join(len(field).to_bytes(4, "big") + field for field in fields)


def _openssh(rng):
    point = rng.randbytes(32)
    public = _wire(b"ssh-ed25519", point)
    private = rng.randbytes(4) * 2 + public + _wire(rng.randbytes(32) + point, b"dev@laptop")
    private += bytes(range(1, -len(private) % 8 + 1))
    head = b"openssh-key-v1\x00" + _wire(b"none", b"none", b"") + (1).to_bytes(4, "big")
    return _armor(f"OPENSSH {PRIVATE}", head + _wire(public, private), width=70)


def _pgp(rng, label, packet):
    checksum = "=" + _chars(rng, "b", 4)
    return _armor(f"PGP {label}", packet + rng.randbytes(600), head=[""], tail=[checksum])


def _encoded(template):
    return lambda rng: _b64(_expand(rng, template))


BUILDERS = {
    "uuid": _uuid,
    "pw": _password,
    "humanpw": _human_password,
    "urlpw": lambda r: quote(_chars(r, "a", 7) + r.choice("@/#:") + _chars(r, "a", 7), safe=""),
    "phrase": lambda r: "-".join(r.sample(WORDS, 4)),
    "crc": _checksummed,
    "jwt": _jwt,
    "rsajwt": lambda r: _jwt(r, "RS256"),
    "podjwt": lambda r: _jwt(r, "RS256", sub="system:serviceaccount:ci:deployer"),
    "rolejwt": lambda r: _jwt(r, iss="supabase", ref=_chars(r, "l", 20), role="service_role"),
    "macaroon": _macaroon,
    "age": lambda r: _bech32(r, "-".join(["age", "secret", "key", ""])).upper(),
    "agepub": lambda r: _bech32(r, "age"),
    "rsa": lambda r: _armor(f"RSA {PRIVATE}", _rsa(r)),
    "rsaencoded": _encoded("<rsa>\n"),
    "pkcs": _pkcs8,
    "pkcsescaped": lambda r: _pkcs8(r).replace("\n", "\\n"),
    "ec": _ec,
    "openssh": _openssh,
    "pgp": lambda r: _pgp(r, f"{PRIVATE} BLOCK", b"\x95\x03\x98\x04"),
    "pgppub": lambda r: _pgp(r, "PUBLIC KEY BLOCK", b"\x99\x01\x0d\x04"),
    "pgpsig": lambda r: _pgp(r, "SIGNATURE", b"\x89\x02\x33\x04"),
    "pub": lambda r: _armor("PUBLIC KEY", _public(r)),
    "cert": _certificate,
    "certencoded": _encoded("<cert>\n"),
    "sshpub": lambda r: _b64(_wire(b"ssh-ed25519", r.randbytes(32))),
    "sshrsa": lambda r: _b64(_wire(b"ssh-rsa", b"\x01\x00\x01", b"\x00\xc4" + r.randbytes(255))),
    "basic": _encoded("deploy:<pw>"),
    "pwencoded": _encoded("<pw>"),
    "snowflake": lambda r: _b64url("12" + _chars(r, "d", 17)),
    "elastic": _encoded("<u20>:<u22>"),
    "tunnel": _encoded('{"a":"<h32>","t":"<uuid>","s":"<B32>"}'),
    "grafana": _encoded('{"o":"<d6>","n":"metrics","k":"<a24>","m":{"r":"us"}}'),
    "sentry": _encoded('{"iat":17<d8>.<d6>,"url":"https://sentry.io","org":"acme"}'),
    "vaultaccount": lambda r: _b64url(
        _expand(r, '{"signInAddress":"my.1password.com","secret^Key":"A3-<N32>","srpX":"<h64>"}')
    ),
    "mapbox": lambda r: _b64url(_json({"u": "acme", "a": "c" + _chars(r, "n", 24)})),
    "artifactory": _encoded("reftkn:01:17<d8>:<a27>"),
    "urlsig": lambda r: quote(_b64(r.randbytes(32)), safe=""),
    "png": lambda r: _b64(b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR" + r.randbytes(240)),
    "jpeg": lambda r: _b64(b"\xff\xd8\xff\xe0\x00\x10JFIF\x00" + r.randbytes(300)),
    "gif": lambda r: _b64(b"GIF89a\x01\x00\x01\x00" + r.randbytes(32)),
    "font": lambda r: _b64(b"wOF2\x00\x01\x00\x00" + r.randbytes(200)),
    "wasm": lambda r: _b64(b"\x00asm\x01\x00\x00\x00" + r.randbytes(120)),
    "cursor": _encoded('{"id":1<d5>,"order":"created_at"}'),
    "sourcemap": _encoded('{"version":3,"sources":["app.ts"],"mappings":"AAAA,<c40>"}'),
}


def _expand(rng, template):
    """Drop the seams and fill the fields; <B32> is 32 random bytes in padded base64."""

    def fill(match):
        name, count = match.groups()
        if not count:
            return BUILDERS[name](rng) if name in BUILDERS else match[0]
        if name == "B":
            return _b64(rng.randbytes(int(count)))
        if name == "X":
            return "x" * int(count)
        return _chars(rng, name, int(count))

    return re.sub(r"<([A-Za-z]+)(\d*)>", fill, template.replace("^", ""))


# Stock settings. <V> is the variable's name, <v> the same in lower case, <vV> in camel case.
NAMED = [
    "<V>=<S>",
    'LOG_LEVEL=info\n<V>="<S>"\nPORT=8080',
    "export <V>='<S>'",
    "$ printenv | sort\nHOME=/home/dev\n<V>=<S>\nSHELL=/bin/zsh",
    "services:\n  api:\n    environment:\n      - <V>=<S>",
    "production:\n  <v>: <S>\n  timeout: 30",
    'env:\n  - name: <V>\n    value: "<S>"',
    '{\n  "<vV>": "<S>",\n  "retries": 3\n}',
    '{"mcpServers":{"tools":{"command":"npx","env":{"<V>":"<S>"}}}}',
    '{"type":"tool_result","content":"{\\"<v>\\": \\"<S>\\"}\\n"}',
    'os.environ["<V>"] = "<S>"',
    'value = os.getenv("<V>", "<S>")',
    '<V>: str = "<S>"',
    "const <vV> = process.env.<V> || '<S>';",
    'private static final String <V> = "<S>";',
    '<vV> := "<S>"',
    "FROM node:22-slim\nENV <V>=<S>",
    "docker run --rm -e <V>=<S> acme/worker:latest",
    '[default]\n<v> = "<S>"',
    "@@ -3,2 +3,2 @@\n-<V>=\n+<V>=<S>\n DEBUG=false",
    "    11\t# production\n    12\t<V>=<S>",
    '$env:<V> = "<S>"',
    "DEBUG settings loaded: {'<v>': '<S>', 'workers': 4}",
    "gh secret set <V> --body '<S>'",
]
BARE = [
    "<S>",
    "here you go: <S>",
    "Try again with <S>, I just made it.",
    "I rotated it, the new one is <S>.",
    "use `<S>` for staging and tell me if it still fails",
    "$ pbpaste\n<S>\n$ ",
    "2025-03-14T09:12:44Z WARN upstream refused <S> (rate limit)",
    "argv: ['./sync.py', '--verbose', '<S>']",
    "| staging | <S> | Priya |",
    'client = connect("<S>")',
]


def _bearer(address):
    return f'curl -s https://{address} -H "Authorization: Bearer <S>"'


def _header(name, address):
    return f"curl https://{address} \\\n  -H '{name} <S>'"


# Kinds whose shape gives them away: (kind, shape, variable, snippet). Each gets its own snippet
# and a stock setting, bare for every other row.
PREFIXED = [
    # Cloud and hosting
    (
        "aws-bedrock",
        "AB^SKQmVk^cm9ja0FQ^SUtleS<a109>=",
        "AWS_BEARER_TOKEN_BEDROCK",
        _bearer("bedrock-runtime.us-east-1.amazonaws.com/model/m/converse"),
    ),
    (
        "google-api",
        "AI^zaSy<u33>",
        "GEMINI_API_KEY",
        "GET https://generativelanguage.googleapis.com/v1beta/models?key=<S> 200",
    ),
    (
        "google-oauth-client",
        "GOC^SPX-<u28>",
        "GOOGLE_CLIENT_SECRET",
        '{"installed":{"project_id":"acme-prod","client_secret":"<S>"}}',
    ),
    (
        "google-access",
        "ya^29.a0<u180>",
        "GOOGLE_ACCESS_TOKEN",
        "$ gcloud auth print-access-token\n<S>",
    ),
    (
        "google-refresh",
        "1/^/0g<u98>",
        "GOOGLE_REFRESH_TOKEN",
        '{"refresh_token": "<S>", "type": "authorized_user"}',
    ),
    (
        "azure-client-secret",
        "<a3>8^Q~<u34>",
        "AZURE_CLIENT_SECRET",
        "az login --service-principal -u <uuid> -p '<S>' --tenant <uuid>",
    ),
    (
        "azure-openai",
        "<a52>JQ^QJ99BCAC<a5>XJ3w3AAAB^ACOG<a4>",
        "AZURE_OPENAI_API_KEY",
        _header("api-key:", "acme.openai.azure.com/openai/models"),
    ),
    ("digitalocean", "do^p_v1_<h64>", "DIGITALOCEAN_TOKEN", "doctl auth init -t <S>"),
    ("heroku", "HR^KU-AA<u58>", "HEROKU_API_KEY", "$ heroku auth:token\n<S>"),
    ("fly", "Fly^V1 fm^2_lJPE<b300>", "FLY_API_TOKEN", "$ fly tokens create deploy\n<S>"),
    ("netlify", "nf^p_<a36>", "NETLIFY_AUTH_TOKEN", "netlify deploy --prod --auth <S>"),
    ("render", "rn^d_<a28>", "RENDER_API_KEY", _bearer("api.render.com/v1/services")),
    (
        "vercel-blob",
        "vercel_^blob_rw_<a16>_<a30>",
        "BLOB_READ_WRITE_TOKEN",
        "await put(name, file, { access: 'public', token: '<S>' });",
    ),
    ("cloudflare-tunnel", "<tunnel>", "TUNNEL_TOKEN", "sudo cloudflared service install <S>"),
    ("tailscale", "ts^key-auth-k<a10>CNTRL-<a33>", "TS_AUTHKEY", "sudo tailscale up --authkey=<S>"),
    ("vault", "hv^s.CAES<u91>", "VAULT_TOKEN", "vault login <S>"),
    (
        "terraform-cloud",
        "<a14>.atl^asv1.<a67>",
        "TFE_TOKEN",
        'credentials "app.terraform.io" {\n  token = "<S>"\n}',
    ),
    (
        "pulumi",
        "pu^l-<h40>",
        "PULUMI_ACCESS_TOKEN",
        _header("Authorization: token", "api.pulumi.com/api/user"),
    ),
    ("doppler", "dp^.st.prd.<a43>", "DOPPLER_TOKEN", "doppler run -t <S> -- npm start"),
    (
        "1password-service",
        "op^s_<vaultaccount>",
        "OP_SERVICE_ACCOUNT_TOKEN",
        'client = await Client.authenticate(auth="<S>")',
    ),
    ("age", "<age>", "SOPS_AGE_KEY", "# public key: <agepub>\n<S>"),
    # Code hosts, registries and CI
    (
        "github-classic",
        "gh^p_<crc>",
        "GITHUB_TOKEN",
        "origin\thttps://<S>@github.com/acme/api.git (fetch)",
    ),
    (
        "github-fine-grained",
        "github^_pat_11<N20>_<a59>",
        "GH_TOKEN",
        "echo <S> | gh auth login --with-token",
    ),
    (
        "github-oauth",
        "gh^o_<crc>",
        "GH_TOKEN",
        "github.com:\n    user: priya\n    oauth_token: <S>",
    ),
    (
        "github-installation",
        "gh^s_<crc>",
        "GITHUB_TOKEN",
        "git clone https:/^/x-access-token:<S>@github.com/acme/api",
    ),
    (
        "github-refresh",
        "gh^r_<a76>",
        "GITHUB_REFRESH_TOKEN",
        "expires_in=28800&refresh_token=<S>&scope=",
    ),
    (
        "gitlab-personal",
        "gl^pat-<u20>",
        "GITLAB_TOKEN",
        _header("PRIVATE-TOKEN:", "gitlab.com/api/v4/projects"),
    ),
    (
        "gitlab-runner",
        "gl^rt-<u20>",
        "RUNNER_TOKEN",
        '[[runners]]\n  url = "https://gitlab.com"\n  token = "<S>"',
    ),
    (
        "gitlab-deploy",
        "gl^dt-<u20>",
        "CI_DEPLOY_PASSWORD",
        "docker login registry.gitlab.com -u deployer -p <S>",
    ),
    (
        "gitlab-trigger",
        "gl^ptt-<h40>",
        "TRIGGER_TOKEN",
        "curl -F token=<S> -F ref=main https://gitlab.com/api/v4/projects/81/trigger/pipeline",
    ),
    (
        "bitbucket-app",
        "AT^BB<a24><H8>",
        "BITBUCKET_APP_PASSWORD",
        "git push https:/^/priya:<S>@bitbucket.org/acme/web.git",
    ),
    (
        "atlassian",
        "AT^ATT3xFfGF0<u171>=<H8>",
        "JIRA_API_TOKEN",
        'jira = JIRA(server, basic_auth=(email, "<S>"))',
    ),
    (
        "sourcegraph",
        "sg^p_<h16>_<h40>",
        "SRC_ACCESS_TOKEN",
        _header("Authorization: token", "sourcegraph.com/.api/graphql"),
    ),
    ("npm", "np^m_<crc>", "NPM_TOKEN", "//registry.npmjs.org/:_auth^Token=<S>"),
    (
        "pypi",
        "py^pi-<macaroon>",
        "UV_PUBLISH_TOKEN",
        "[pypi]\nusername = __token__\npassword = <S>",
    ),
    ("rubygems", "ruby^gems_<h48>", "GEM_HOST_API_KEY", "---\n:rubygems_api_key: <S>"),
    ("crates-io", "ci^o<a32>", "CARGO_REGISTRY_TOKEN", "cargo login <S>"),
    (
        "nuget",
        "oy^2<n43>",
        "NUGET_API_KEY",
        "dotnet nuget push Acme.1.2.0.nupkg -k <S> -s nuget.org",
    ),
    (
        "docker-hub",
        "dckr^_pat_<u27>",
        "DOCKERHUB_TOKEN",
        "echo '<S>' | docker login -u acme --password-stdin",
    ),
    ("artifactory", "<artifactory>", "JF_ACCESS_TOKEN", "jf config add acme --access-token <S>"),
    (
        "circleci",
        "CCI^PAT_<a22>_<h40>",
        "CIRCLE_TOKEN",
        _header("Circle-Token:", "circleci.com/api/v2/me"),
    ),
    ("buildkite", "bk^ua_<h40>", "BUILDKITE_API_TOKEN", _bearer("api.buildkite.com/v2/user")),
    ("sonarqube", "sq^p_<h40>", "SONAR_TOKEN", "mvn verify sonar:sonar -Dsonar.login=<S>"),
    # AI providers
    (
        "openai-project",
        "sk^-proj-<u74>T3Bl^bkFJ<u74>",
        "OPENAI_API_KEY",
        'client = OpenAI(api_key="<S>")',
    ),
    (
        "openai-legacy",
        "sk^-<a20>T3Bl^bkFJ<a20>",
        "OPENAI_API_KEY",
        _bearer("api.openai.com/v1/models"),
    ),
    (
        "anthropic",
        "sk^-ant-^api03-<u93>AA",
        "ANTHROPIC_API_KEY",
        _header("x-api-key:", "api.anthropic.com/v1/messages"),
    ),
    (
        "anthropic-oauth",
        "sk^-ant-^oat01-<u93>AA",
        "ANTHROPIC_AUTH_TOKEN",
        '{"accessToken":"<S>","expiresAt":17<d11>}',
    ),
    ("hugging-face", "h^f_<c34>", "HF_TOKEN", 'from huggingface_hub import login\n\nlogin("<S>")'),
    (
        "replicate",
        "r^8_<a37>",
        "REPLICATE_API_TOKEN",
        "const replicate = new Replicate({ auth: '<S>' });",
    ),
    (
        "groq",
        "gs^k_<a20>WGdy^b3FY<a24>",
        "GROQ_API_KEY",
        'llm = ChatGroq(temperature=0, api_key="<S>")',
    ),
    ("openrouter", "sk^-or-v1-<h64>", "OPENROUTER_API_KEY", "aider --api-key openrouter=<S>"),
    (
        "perplexity",
        "pp^lx-<a48>",
        "PERPLEXITY_API_KEY",
        _bearer("api.perplexity.ai/chat/completions"),
    ),
    ("xai", "xa^i-<a80>", "XAI_API_KEY", "- model_name: grok\n  litellm_params:\n    api_key: <S>"),
    (
        "deepseek",
        "sk^-<h32>",
        "DEEPSEEK_API_KEY",
        'OpenAI(api_key="<S>", base_url="https://api.deepseek.com")',
    ),
    ("fireworks", "f^w_<a24>", "FIREWORKS_API_KEY", "firectl set-api-key <S>"),
    ("nvidia", "nv^api-<u64>", "NVIDIA_API_KEY", "docker login nvcr.io -u '$oauthtoken' -p <S>"),
    (
        "elevenlabs",
        "s^k_<h48>",
        "ELEVENLABS_API_KEY",
        _header("xi-api-key:", "api.elevenlabs.io/v1/voices"),
    ),
    ("langsmith", "ls^v2_pt_<h32>_<h10>", "LANGSMITH_API_KEY", "%env LANGCHAIN_API_KEY=<S>"),
    (
        "langfuse",
        "sk^-lf-<uuid>",
        "LANGFUSE_SECRET_KEY",
        'Langfuse(public_key="pk-lf-<uuid>", secret_key="<S>")',
    ),
    ("pinecone", "pc^sk_<a6>_<a63>", "PINECONE_API_KEY", 'pc = Pinecone("<S>")'),
    (
        "tavily",
        "tv^ly-dev-<a32>",
        "TAVILY_API_KEY",
        '"url": "https://mcp.tavily.com/mcp/?tavilyApiKey=<S>"',
    ),
    (
        "firecrawl",
        "f^c-<h32>",
        "FIRECRAWL_API_KEY",
        "const app = new Firecrawl({ apiKey: `<S>` });",
    ),
    # Payment and commerce
    (
        "stripe-secret",
        "sk^_live_51<a97>",
        "STRIPE_SECRET_KEY",
        "const stripe = require('stripe')('<S>');",
    ),
    (
        "stripe-restricted",
        "rk^_live_51<a97>",
        "STRIPE_API_KEY",
        "curl https://api.stripe.com/v1/charges -u <S>:",
    ),
    (
        "stripe-webhook",
        "wh^sec_<a32>",
        "STRIPE_WEBHOOK_SECRET",
        'stripe.Webhook.construct_event(body, signature, "<S>")',
    ),
    ("square", "EA^AA<u60>", "SQUARE_ACCESS_TOKEN", _bearer("connect.squareup.com/v2/locations")),
    (
        "braintree",
        "access_^token$production$<n16>$<h32>",
        "BRAINTREE_ACCESS_TOKEN",
        "$gateway = new Braintree\\Gateway(['accessToken' => '<S>']);",
    ),
    (
        "plaid-access",
        "access-^production-<uuid>",
        "PLAID_ACCESS_TOKEN",
        "INFO syncing transactions for <S>",
    ),
    (
        "paddle",
        "pdl^_live_apikey_<n26>_<a22>_<a3>",
        "PADDLE_API_KEY",
        "const paddle = new Paddle('<S>');",
    ),
    (
        "shopify",
        "shp^at_<h32>",
        "SHOPIFY_ADMIN_TOKEN",
        _header("X-Shopify-Access-Token:", "acme.myshopify.com/admin/api"),
    ),
    # Messaging and mail
    ("slack-bot", "xo^xb-<d13>-<d13>-<a24>", "SLACK_BOT_TOKEN", 'api := slack.New("<S>")'),
    (
        "slack-user",
        "xo^xp-<d13>-<d13>-<d13>-<h32>",
        "SLACK_USER_TOKEN",
        "curl -d token=<S> https://slack.com/api/auth.test",
    ),
    (
        "slack-app",
        "xa^pp-1-A0<N9>-<d13>-<h64>",
        "SLACK_APP_TOKEN",
        'SocketModeHandler(app, "<S>").start()',
    ),
    ("discord-bot", "<snowflake>.G<u5>.<u38>", "DISCORD_TOKEN", 'bot.run("<S>")'),
    (
        "telegram-bot",
        "7<d9>:A^A<u33>",
        "TELEGRAM_BOT_TOKEN",
        "HTTP Request: POST https://api.telegram.org/bot<S>/getUpdates",
    ),
    ("sendgrid", "S^G.<u22>.<u43>", "SENDGRID_API_KEY", "sgMail.setApiKey('<S>');"),
    (
        "mailgun",
        "ke^y-<h32>",
        "MAILGUN_API_KEY",
        "curl --user 'api:<S>' https://api.mailgun.net/v3/domains",
    ),
    (
        "mailchimp",
        "<h32>-u^s14",
        "MAILCHIMP_API_KEY",
        "mailchimp.setConfig({ apiKey: '<S>', server: 'us14' });",
    ),
    ("resend", "r^e_<a8>_<a24>", "RESEND_API_KEY", "const resend = new Resend('<S>');"),
    ("brevo", "xkey^sib-<h64>-<a16>", "BREVO_API_KEY", "configuration.api_key['api-key'] = '<S>'"),
    (
        "meta-graph",
        "EA^AG<a190>",
        "WHATSAPP_TOKEN",
        "https://graph.facebook.com/v21.0/me?access_token=<S>",
    ),
    # Monitoring and data
    (
        "sentry-org",
        "sntr^ys_<sentry>_<b43>",
        "SENTRY_AUTH_TOKEN",
        "defaults.org=acme\nauth.token=<S>",
    ),
    (
        "sentry-user",
        "sntr^yu_<h64>",
        "SENTRY_AUTH_TOKEN",
        "sentry-cli --auth-token <S> releases list",
    ),
    (
        "new-relic",
        "NR^AK-<N27>",
        "NEW_RELIC_API_KEY",
        'provider "newrelic" {\n  api_key = "<S>"\n}',
    ),
    (
        "grafana-service",
        "gl^sa_<a32>_<h8>",
        "GRAFANA_TOKEN",
        'provider "grafana" {\n  auth = "<S>"\n}',
    ),
    (
        "grafana-cloud",
        "gl^c_<grafana>",
        "GRAFANA_CLOUD_TOKEN",
        "remote_write:\n  - basic_auth:\n      password: <S>",
    ),
    (
        "dynatrace",
        "dt^0c01.<T24>.<T64>",
        "DT_API_TOKEN",
        _header("Authorization: Api-Token", "acme.live.dynatrace.com/api"),
    ),
    (
        "posthog-personal",
        "ph^x_<a47>",
        "POSTHOG_PERSONAL_API_KEY",
        _bearer("us.posthog.com/api/projects/"),
    ),
    (
        "databricks",
        "da^pi<h32>",
        "DATABRICKS_TOKEN",
        "[DEFAULT]\nhost = https://acme.cloud.databricks.com\ntoken = <S>",
    ),
    (
        "planetscale",
        "pscale^_pw_<a43>",
        "DATABASE_PASSWORD",
        "mysql -h aws.connect.psdb.cloud -u <n20> -p<S>",
    ),
    (
        "neon",
        "np^g_<a12>",
        "PGPASSWORD",
        "psql 'postgresql:/^/neondb_owner:<S>@ep-icy-sun-<n8>.aws.neon.tech/neondb'",
    ),
    (
        "supabase-personal",
        "sb^p_<h40>",
        "SUPABASE_ACCESS_TOKEN",
        '"args": ["@supabase/mcp-server-supabase", "--access-token", "<S>"]',
    ),
    (
        "supabase-service-role",
        "<rolejwt>",
        "SUPABASE_SERVICE_ROLE_KEY",
        "const admin = createClient(url, '<S>');",
    ),
    # SaaS
    ("notion", "nt^n_<d11><a35>", "NOTION_TOKEN", 'notion = Client(auth="<S>")'),
    (
        "linear",
        "lin^_api_<a40>",
        "LINEAR_API_KEY",
        _header("Authorization:", "api.linear.app/graphql"),
    ),
    (
        "airtable",
        "pa^t<a14>.<h64>",
        "AIRTABLE_TOKEN",
        'table = Api("<S>").table("app<a14>", "Leads")',
    ),
    ("figma", "fi^gd_<u40>", "FIGMA_TOKEN", "npx figma-developer-mcp --figma-api-key=<S> --stdio"),
    (
        "hubspot",
        "pa^t-na1-<uuid>",
        "HUBSPOT_TOKEN",
        _bearer("api.hubapi.com/crm/v3/objects/contacts"),
    ),
    ("postman", "PM^AK-<h24>-<h34>", "POSTMAN_API_KEY", "postman login --with-api-key <S>"),
    ("dropbox", "s^l.B<u136>", "DROPBOX_TOKEN", 'dbx = dropbox.Dropbox("<S>")'),
    (
        "contentful",
        "CF^PAT-<u43>",
        "CONTENTFUL_MANAGEMENT_TOKEN",
        "contentful space export --mt <S>",
    ),
    (
        "mapbox-secret",
        "s^k.<mapbox>.<u22>",
        "MAPBOX_DOWNLOADS_TOKEN",
        'credentials {\n    username = "mapbox"\n    password = "<S>"\n}',
    ),
    (
        "salesforce-session",
        "00^D<a12>!AQ<a94>",
        "SF_ACCESS_TOKEN",
        "Access Token    <S>\nAlias           prod",
    ),
]

# Kinds that only their surroundings give away, so the stock setting always names the variable.
UNPREFIXED = [
    (
        "aws-secret",
        "<b40>",
        "AWS_SECRET_ACCESS_KEY",
        "[default]\naws_access_key_id = AK^IA<T16>\naws_secret_access_key = <S>",
    ),
    (
        "aws-session",
        "IQoJ^b3JpZ2lu^X2Vj<b400>",
        "AWS_SESSION_TOKEN",
        '"SessionToken": "<S>",\n"Expiration": "2025-06-01T12:00:00Z"',
    ),
    (
        "azure-storage",
        "<b76>+A^St<b5>A==",
        "AZURE_STORAGE_KEY",
        "DefaultEndpointsProtocol=https;AccountName=acme;Account^Key=<S>",
    ),
    (
        "alibaba-secret",
        "<a30>",
        "ALIBABA_CLOUD_ACCESS_KEY_SECRET",
        "aliyun configure set --access-key-id LT^AI5t<a18> --access-key-secret <S>",
    ),
    (
        "cloudflare-api",
        "<u40>",
        "CLOUDFLARE_API_TOKEN",
        _bearer("api.cloudflare.com/client/v4/zones"),
    ),
    ("hetzner", "<a64>", "HCLOUD_TOKEN", 'provider "hcloud" {\n  token = "<S>"\n}'),
    ("vercel", "<a24>", "VERCEL_TOKEN", "vercel deploy --prod --token <S>"),
    ("ngrok", "2<a26>_<a21>", "NGROK_AUTHTOKEN", "ngrok config add-authtoken <S>"),
    (
        "jenkins",
        "11<h32>",
        "JENKINS_API_TOKEN",
        "curl -u priya:<S> -X POST https://ci.acme.dev/job/api/build",
    ),
    ("codecov", "<uuid>", "CODECOV_TOKEN", "./codecov upload-process -t <S>"),
    ("snyk", "<uuid>", "SNYK_TOKEN", "snyk auth <S>"),
    ("mistral", "<a32>", "MISTRAL_API_KEY", "my Mistral key is <S>, can you put it in the config?"),
    ("cohere", "<a40>", "CO_API_KEY", 'co = cohere.Client("<S>")'),
    ("wandb", "<h40>", "WANDB_API_KEY", "wandb login <S>"),
    (
        "kaggle",
        "<h32>",
        "KAGGLE_KEY",
        '$ cat ~/.kaggle/kaggle.json\n{"username":"priya","key":"<S>"}',
    ),
    (
        "paypal",
        "E<u79>",
        "PAYPAL_CLIENT_SECRET",
        'paypal.configure({"mode": "live", "client_secret": "<S>"})',
    ),
    (
        "twilio",
        "<h32>",
        "TWILIO_AUTH_TOKEN",
        'from twilio.rest import Client\n\nclient = Client("A^C<h32>", "<S>")',
    ),
    (
        "postmark",
        "<uuid>",
        "POSTMARK_SERVER_TOKEN",
        _header("X-Postmark-Server-Token:", "api.postmarkapp.com/email"),
    ),
    ("gmail-app-password", "<l16>", "EMAIL_HOST_PASSWORD", 'smtp.login("alerts@acme.dev", "<S>")'),
    ("datadog", "<h32>", "DD_API_KEY", _header("DD-API-KEY:", "api.datadoghq.com/api/v1/validate")),
    ("pagerduty", "u^+<u18>", "PAGERDUTY_TOKEN", "Authorization: Token token=<S>"),
    (
        "splunk-hec",
        "<uuid>",
        "SPLUNK_HEC_TOKEN",
        _header("Authorization: Splunk", "logs.acme.dev/services/collector"),
    ),
    (
        "elastic",
        "<elastic>",
        "ELASTIC_API_KEY",
        _header("Authorization: ApiKey", "es.acme.dev/_cat/indices"),
    ),
    (
        "algolia-admin",
        "<h32>",
        "ALGOLIA_ADMIN_KEY",
        "const client = algoliasearch('<N10>', '<S>'); // admin",
    ),
    (
        "okta",
        "00<u40>",
        "OKTA_API_TOKEN",
        _header("Authorization: SSWS", "acme.okta.com/api/v1/users"),
    ),
    (
        "auth0",
        "<u64>",
        "AUTH0_CLIENT_SECRET",
        "grant_type=client_credentials&client_id=<a32>&client_secret=<S>",
    ),
    ("rails-secret", "<h128>", "SECRET_KEY_BASE", "production:\n  secret_key_base: <S>"),
    ("laravel-app", "base^64:<B32>", "APP_KEY", "$ php artisan key:generate --show\n<S>"),
    ("jwt-signing", "<B32>", "JWT_SECRET", "const session = jwt.sign({ id: user.id }, '<S>');"),
    ("totp-seed", "<T32>", "TOTP_SECRET", "otpauth://totp/Acme:priya?secret=<S>&issuer=Acme"),
    (
        "ethereum-private",
        "0x<h64>",
        "DEPLOYER_PRIVATE_KEY",
        "forge script Deploy --broadcast --private-key <S>",
    ),
    ("database-password", "<pw>", "DB_PASSWORD", "CREATE ROLE billing LOGIN PASSWORD '<S>';"),
    (
        "human-password",
        "<humanpw>",
        "ADMIN_PASSWORD",
        "log in as priya, the password is <S> and then open Billing",
    ),
    (
        "passphrase",
        "<phrase>",
        "RESTIC_PASSWORD",
        "gpg --batch --passphrase '<S>' -d backup.tar.gpg",
    ),
]

# Files, addresses, headers and keys: (kind, shape, snippet, snippet).
EMBEDDED = [
    (
        "kubeconfig-token",
        "<podjwt>",
        "kind: Config\nusers:\n- name: deployer\n  user:\n    token: <S>",
        "kubectl config set-credentials deployer --token=<S>",
    ),
    (
        "kubeconfig-client-key",
        "<rsaencoded>",
        "- name: admin\n  user:\n    client-certificate-data: <certencoded>\n"
        "    client-key-data: <S>",
        '{"users": [{"name": "admin", "user": {"client-key-data": "<S>"}}]}',
    ),
    (
        "kubernetes-secret",
        "<pwencoded>",
        "apiVersion: v1\nkind: Secret\ndata:\n  password: <S>",
        '$ kubectl get secret db -o jsonpath=\'{.data}\'\n{"db-password":"<S>"}',
    ),
    (
        "docker-config",
        "<basic>",
        '{\n\t"auths": {\n\t\t"ghcr.io": {\n\t\t\t"auth": "<S>"\n\t\t}\n\t}\n}',
        'DOCKER_AUTH_CONFIG={"auths":{"registry.acme.dev":{"auth":"<S>"}}}',
    ),
    (
        "netrc",
        "<pw>",
        "machine git.acme.dev\n  login priya\n  password <S>",
        "echo 'machine files.acme.dev login ci password <S>' >> ~/.netrc",
    ),
    (
        "pgpass",
        "<pw>",
        "$ cat ~/.pgpass\ndb.acme.dev:5432:billing:app:<S>",
        "echo '*:5432:*:postgres:<S>' > ~/.pgpass",
    ),
    (
        "npmrc-basic",
        "<basic>",
        "registry=https://npm.acme.dev/\n_auth=<S>\nalways-auth=true",
        "npm config set //npm.acme.dev/:_auth <S>",
    ),
    (
        "git-credentials",
        "<urlpw>",
        "$ cat ~/.git-credentials\nhttps:/^/priya:<S>@git.acme.dev",
        '[remote "origin"]\n\turl = https:/^/ci:<S>@git.acme.dev/api.git',
    ),
    (
        "maven-settings",
        "<pw>",
        "<server>\n  <id>releases</id>\n  <pass^word><S></pass^word>\n</server>",
        "mvn deploy -Drepo.username=ci -Drepo.password='<S>'",
    ),
    (
        "mysql-client",
        "<pw>",
        "[client]\nuser=root\npassword=<S>",
        "mysqldump -u root -p'<S>' shop > shop.sql",
    ),
    (
        "ssh-password",
        "<humanpw>",
        "sshpass -p '<S>' ssh deploy@web1.acme.dev",
        "web1 ansible_user=deploy ansible_ssh_pass=<S>",
    ),
    (
        "postgres-url",
        "<urlpw>",
        "DATABASE_URL=postgres:/^/app:<S>@db.acme.dev:5432/billing",
        'engine = create_engine("postgresql+asyncpg:/^/etl:<S>@warehouse.acme.dev/dw")',
    ),
    (
        "mongodb-url",
        "<a16>",
        "mongoose.connect('mongodb+srv:/^/app:<S>@cluster0.<n5>.mongodb.net/shop');",
        "ERROR cannot reach mongodb:/^/root:<S>@mongo1:27017,mongo2:27017/?replicaSet=rs0",
    ),
    (
        "redis-url",
        "<a32>",
        "broker_url: rediss:/^/:<S>@cache.acme.dev:6380/0",
        "redis-cli -h cache.acme.dev -a <S> ping",
    ),
    (
        "amqp-url",
        "<u32>",
        "CLOUDAMQP_URL=amqps:/^/orders:<S>@hawk.rmq.cloudamqp.com/orders",
        'conn, err := amqp.Dial("amqp:/^/worker:<S>@mq.acme.dev:5672/")',
    ),
    (
        "jdbc-url",
        "<pw>",
        "spring.datasource.url=jdbc:mysql://db.acme.dev/shop?user=app&pass^word=<S>",
        'getConnection("jdbc:sqlserver://sql.acme.dev;user=sa;pass^word=<S>;encrypt=true");',
    ),
    (
        "ado-connection",
        "<pw>",
        '"Default": "Server=sql.acme.dev;Database=Shop;User Id=app;Pass^word=<S>;"',
        'pyodbc.connect("DRIVER={ODBC Driver 18};SERVER=sql.acme.dev;UID=etl;P^WD=<S>")',
    ),
    (
        "azure-service-bus",
        "<b33>+A^Sb<b5>A=",
        "Endpoint=sb://acme.servicebus.windows.net/;SharedAccessKeyName=send;SharedAccess^Key=<S>",
        '{"keyName": "RootManageSharedAccessKey", "primaryKey": "<S>"}',
    ),
    (
        "cloudinary-url",
        "<u27>",
        "CLOUDINARY_URL=cloudinary:/^/<d15>:<S>@acme",
        "cloudinary.config({ cloud_name: 'acme', api_secret: '<S>' });",
    ),
    (
        "slack-webhook",
        "https://hooks.^slack.com/services/T0<N9>/B0<N9>/<a24>",
        'curl -d \'{"text":"deployed"}\' <S>',
        "slack_configs:\n  - api_url: <S>",
    ),
    (
        "discord-webhook",
        "https://discord.com/api/^webhooks/1<d18>/<u68>",
        'requests.post("<S>", json=message)',
        "send the alerts to <S> please",
    ),
    (
        "s3-signed-url",
        "<h64>",
        "https://acme.s3.amazonaws.com/dump.sql?X-Amz-Algorithm=AWS4-HMAC-SHA256"
        "&X-Amz-Credential=AK^IA<T16>%2F20250601%2Fus-east-1%2Fs3%2Faws4_request"
        "&X-Amz-Date=20250601T120000Z&X-Amz-Expires=604800&X-Amz-Signature=<S>",
        "wget 'https://acme.s3.amazonaws.com/model.bin?X-Amz-Expires=86400&X-Amz-Signature=<S>'",
    ),
    (
        "gcs-signed-url",
        "<h512>",
        "https://storage.googleapis.com/acme/a.zip?X-Goog-Expires=3600&X-Goog-Signature=<S>",
        "signed_url: https://storage.googleapis.com/acme/b.csv?"
        "x-goog-signature=<S>&x-goog-expires=900",
    ),
    (
        "azure-sas",
        "<urlsig>",
        "azcopy copy a.bak 'https://acme.blob.core.windows.net/db?sv=2022-11-02&sp=rw&sig=<S>'",
        'SAS="sp=rl&se=2030-01-01T00:00:00Z&sv=2022-11-02&sr=c&sig=<S>"',
    ),
    (
        "authorization-basic",
        "<basic>",
        "> GET /v1/orders HTTP/2\n> authorization: Basic <S>\n> accept: */*",
        "fetch(url, { headers: { Authorization: 'Basic <S>' } });",
    ),
    (
        "authorization-bearer",
        "<a48>",
        _bearer("api.acme.dev/v1/me"),
        "DEBUG request headers={'Authorization': 'Bearer <S>'}",
    ),
    (
        "jwt",
        "<rsajwt>",
        '{"access_token":"<S>","token_type":"Bearer"}',
        "why does this give me a 401? <S>",
    ),
    (
        "session-cookie",
        "<n32>",
        "< Set-Cookie: sessionid=<S>; HttpOnly; Path=/; Secure",
        "curl https://app.acme.dev/admin/ -b 'theme=dark; sessionid=<S>'",
    ),
    ("rsa-private-key", "<rsa>", "$ cat deploy.pem\n<S>\n", 'SIGNING_PEM = """<S>"""'),
    ("pkcs8-private-key", "<pkcs>", "<cert>\n<S>\n", "cat > tls.key <<'END'\n<S>\nEND"),
    (
        "ec-private-key",
        "<ec>",
        "$ openssl ecparam -genkey -name prime256v1 -noout\n<S>",
        "const pem = `<S>`;",
    ),
    (
        "openssh-private-key",
        "<openssh>",
        "$ cat ~/.ssh/id_ed25519\n<S>\n",
        "ssh says invalid format, here is the file:\n```\n<S>\n```",
    ),
    ("pgp-private-key", "<pgp>", "$ gpg --armor --export-secret-keys\n<S>", 'GPG_SIGNING="<S>"'),
    (
        "gcp-service-account",
        "<pkcsescaped>",
        '{\n  "type": "service_^account",\n'
        '  "private_key_id": "<h40>",\n  "private_key": "<S>\\n"\n}',
        'FIREBASE_PRIVATE_KEY="<S>\\n"',
    ),
    (
        "wireguard",
        "<B32>",
        "[Interface]\nAddress = 10.8.0.2/32\nPrivateKey = <S>",
        "$ wg genkey\n<S>",
    ),
]

HARMLESS = {
    "type-annotation": [
        "def connect(host: str, password: str | None = None) -> Connection:",
        "class Settings(BaseSettings):\n    api_key: SecretStr",
        "interface Session {\n  accessToken: string;\n  refreshToken?: string;\n}",
        "pub struct Config {\n    pub client_secret: Option<SecretString>,\n}",
        'APIKey string `json:"api_key,omitempty" env:"API_KEY"`',
        "private_key: Ed25519PrivateKey",
        "func sign(secretKey: Curve25519.Signing.PrivateKey) throws -> Data",
        "password: Mapped[str] = mapped_column(String(128))",
        "password VARCHAR(255) NOT NULL,",
        "string access_token = 3;",
        "token: Annotated[str, Depends(oauth2_scheme)]",
        "val credentials: AWSCredentialsProviderV2,",
        "password: z.string().min(12).max(128),",
        "type Mutation {\n  login(email: String!, password: String!): AuthPayload\n}",
        "client_secret:\n  type: string\n  format: password",
        "Task RunAsync(CancellationToken token = default);",
    ],
    "placeholder": [
        "OPENAI_API_KEY=your-api-key-here",
        "ANTHROPIC_API_KEY=sk^-ant-...",
        "GITHUB_TOKEN=gh^p_<X36>",
        "STRIPE_SECRET_KEY=sk^_live_<X24>",
        "HF_TOKEN=h^f_<X34>",
        "SLACK_BOT_TOKEN=xo^xb-your-bot-token",
        'api_^key = "<YOUR_API_KEY>"',
        "pass^word: CHANGE_ME",
        "Authorization: Bearer YOUR_ACCESS_TOKEN",
        "postgres:/^/USER:PASSWORD@HOST:PORT/DATABASE",
        "mongodb+srv:/^/app:<db_password>@cluster0.example.net/",
        '{"client_^secret": "REPLACE_WITH_CLIENT_SECRET"}',
        "AWS_ACCESS_KEY_ID=AK^IA" + "X" * 16,
        "SECRET_KEY=\nDATABASE_PASSWORD=\nPORT=3000",
        'to^ken = "TODO"',
        "CODECOV_TOKEN=" + str(uuid.UUID(int=0)),
        "https://hooks.^slack.com/services/T00000000/B00000000/" + "X" * 24,
        "machine example.com login USERNAME password PASSWORD",
        "JWT_SECRET=generate-with-openssl-rand",
        "npx wrangler deploy --api-token [paste token here]",
        "GITLAB_TOKEN=gl^pat-<X20>",
        "OPENROUTER_API_KEY=sk^-or-v1-put-your-own-key-here",
    ],
    "redacted": [
        "  - Token: gh^o_" + "*" * 36,
        "Incorrect API key provided: sk^-proj-********************<a4>.",
        "Authorization: Bearer [REDACTED]",
        "connecting to postgresql:/^/app:***@db.acme.dev/billing",
        "      + password = (sensitive value)",
        "client-key-data: DATA+OMITTED",
        "secret_key     ****************<a4> shared-credentials-file",
        "Settings(api_key=SecretStr('**********'))",
        'Parameters: {"email"=>"a@example.com", "password"=>"[FILTERED]"}',
        "Data\n====\npassword:  24 bytes\ntoken:     944 bytes",
    ],
    "environment-reference": [
        'api_key = os.environ["OPENAI_API_KEY"]',
        "const token = process.env.GITHUB_TOKEN;",
        "NODE_AUTH_TOKEN: ${{ secrets.NPM_TOKEN }}",
        "//registry.npmjs.org/:_auth^Token=${NPM_TOKEN}",
        'curl -H "Authorization: Bearer $ACCESS_TOKEN" https://api.acme.dev',
        "DATABASE_URL=postgres:/^/${DB_USER}:${DB_PASSWORD}@db:5432/app",
        "password: <%= ENV['DATABASE_PASSWORD'] %>",
        "password: {{ .Values.auth.password | b64enc | quote }}",
        "master_password = random_password.aurora_v2.result",
        "export VAULT_TOKEN=$(cat ~/.vault-token)",
        "STRIPE_SECRET_KEY=op://Engineering/Stripe/credential",
        "valueFrom:\n  secretKeyRef:\n    name: billing-db-v2\n    key: password",
        "POSTGRES_PASSWORD_FILE=/run/secrets/db_password",
        'secret := os.Getenv("JWT_SECRET")',
        "set API_TOKEN=%DEPLOY_TOKEN%",
        "'secret' => env('AWS_SECRET_ACCESS_KEY'),",
        'url = f"redis:/^/:{password}@{host}:6379/0"',
        'ansible_become_pass^word: "{{ vault_sudo_password }}"',
        "<pass^word>${env.MAVEN_PASSWORD}</pass^word>",
        "api_key: os.environ/AZURE_API_KEY",
        "DB_SECRET=arn:aws:secretsmanager:us-east-1:<d12>:secret:prod/db-<a6>",
        "secret: projects/<d12>/secrets/stripe-key/versions/3",
    ],
    "hash": [
        "<h64>  release-1.4.2.tar.gz",
        "MD5 (keys.json) = <h32>",
        "FROM python:3.12-slim@sha256:<h64>",
        'ETag: "<h32>"',
        "Content-MD5: <B16>",
        "cache_key = '<h40>'",
        "Cache restored from key: Linux-pip-<h64>",
        "oid sha256:<h64>\nsize 48211",
        "transaction 0x<h64> confirmed",
        "/nix/store/<n32>-openssl-3.0.13/lib",
        "dist/assets/token-<u8>.js   14.21 kB",
        "script-src 'self' 'sha256-<B32>'",
        "checksum/secret: <h64>",
        "Compiling auth v0.3.1\n Running target/debug/deps/token_store-<h16>",
        "$ docker run -d redis:7\n<h64>",
    ],
    "uuid-or-id": [
        '{"id": "<uuid>", "status": "queued"}',
        "Idempotency-Key: <uuid>",
        "AZURE_TENANT_ID=<uuid>",
        "kms_key_id = arn:aws:kms:eu-west-1:<d12>:key/<uuid>",
        "UUID=<uuid> /data ext4 defaults 0 2",
        "traceparent: 00-<h32>-<h16>-01",
        '{"type":"tool_use","id":"toolu_01<a22>","name":"read"}',
        '{"id":"chatcmpl-<a29>","object":"chat.completion"}',
        "customer cus_<a14> paid pi_3<a23>",
        "STRIPE_PRICE_ID=price_1<a23>",
        '{ _id: ObjectId("<h24>"), key: "theme" }',
        "https://docs.google.com/spreadsheets/d/1<u43>/edit",
        "x-amz-id-2: <B56>",
        "CLOUDFLARE_ZONE_ID=<h32>",
        "GOOGLE_CLIENT_ID=<d12>-<n32>.apps.googleusercontent.com",
        '<li key="<uuid>">Inbox</li>',
        "started task-<h32> on disk-<h20>",
        '{"partitionKey": "tenant#<N26>", "sortKey": "2025-06-01"}',
    ],
    "commit-id": [
        "commit <h40>\nAuthor: Priya <priya@example.com>\n\n    Refresh the token early",
        "<h7> Fix password reset\n<h7> Add API key rotation",
        "uses: actions/create-github-app-token@<h40> # v1",
        "index <h7>..<h7> 100644\n--- a/secrets.py",
        "https://github.com/acme/auth/blob/<h40>/token.go#L42",
        "GITHUB_SHA=<h40>",
        "<h40>\trefs/heads/rotate-api-key",
        "git revert <h40>",
        "SENTRY_RELEASE=<h40>",
        'keyring = { git = "https://github.com/acme/keyring", rev = "<h40>" }',
    ],
    "public-key": [
        "ssh-ed25519 <sshpub> priya@laptop",
        "git.acme.dev ssh-rsa <sshrsa>",
        "<pub>",
        "<cert>",
        "<pgppub>",
        "<pgpsig>",
        "ED25519 key fingerprint is SHA256:<b43>.",
        "gpg --recv-keys <H40>",
        "[user]\n\tsigningkey = <H16>",
        "creation_rules:\n  - age: <agepub>",
        "[Peer]\nPublicKey = <B32>",
        '{"kty":"RSA","use":"sig","kid":"<h40>","e":"AQAB","n":"<u342>"}',
        "certificate-authority-data: <certencoded>",
        "Newtonsoft.Json, Version=13.0.0.0, PublicKeyToken=<h16>",
        "STRIPE_PUBLISHABLE_KEY=pk^_live_51<a97>",
        '<div class="g-recaptcha" data-sitekey="6L<u38>"></div>',
        'USDC_TOKEN_ADDRESS = "0x<h40>"',
    ],
    "lock-file": [
        '"node_modules/js-tokens": {\n  "version": "4.0.0",\n  "integrity": "sha512-<B64>"\n}',
        'resolved "https://registry.yarnpkg.com/keyv/-/keyv-4.5.4.tgz#<h40>"',
        "jsonwebtoken@9.0.2:\n  resolution: {integrity: sha512-<B64>}",
        "golang.org/x/oauth2 v0.21.0 h1:<B32>",
        'name = "secrecy"\nversion = "0.8.0"\nchecksum = "<h64>"',
        "tiktoken==0.7.0 \\\n    --hash=sha256:<h64>",
        '{file = "keyring-25.2.1.tar.gz", hash = "sha256:<h64>"},',
        '"content-hash": "<h32>",',
        'hashes = [\n  "h1:<B32>",\n  "zh:<h64>",\n]',
        "SPEC CHECKSUMS:\n  KeychainAccess: <h40>\n  FirebaseAuth: <h40>",
        '<script src="auth.min.js" integrity="sha384-<B48>"></script>',
        "secrets/__init__.py,sha256=<u43>,412",
    ],
    "tokenizer": [
        '{"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"}',
        'bos_token = "<|begin_of_text|>"',
        'unk_token="[UNK]", sep_token="[SEP]", mask_token="[MASK]"',
        "tokenizer.pad_token = tokenizer.eos_token",
        'IMAGE_TOKEN = "<|reserved_special_token_247|>"',
        '"additional_special_tokens": ["<extra_id_0>", "<extra_id_1>"]',
        "eos_token_id: 128009",
        '{"input_tokens": 18234, "cache_read_input_tokens": 1204481}',
        'tokenizer = AutoTokenizer.from_pretrained("Qwen/Qwen2.5-7B-Instruct")',
        "stop_token: <end_of_turn>",
        'token_pattern=r"(?u)\\b\\w\\w+\\b"',
        '{"token": "internationalization", "logprob": -0.0312}',
    ],
    "documentation": [
        "aws_access_key_id = AK^IAIOSF^ODNN7^EXAMPLE",
        "aws_secret_access_key = wJal^rXUtn^FEMI/K7MD^ENG/bPxR^fiCY^EXAMPLE^KEY",
        "Classic tokens start with `gh^p_` and fine-grained ones with `github^_pat_`.",
        "The URL has the form scheme:/^/user:password@host:port/path.",
        ":param api_key: The key used to authenticate requests.",
        "  --token TOKEN    access token (default: $ACME_TOKEN)",
        "The file should begin with ---^--BEGIN RSA PRIV^ATE KEY---^--.",
        "---^--BEGIN PRIV^ATE KEY---^--\n...\n---^--END PRIV^ATE KEY---^--",
        "Each line of .pgpass is hostname:port:database:username:password.",
        "Send the header Authorization: Bearer followed by your token.",
        "| `client_secret` | string | Required for confidential clients |",
        '{"access_to^ken": "ey^JhbGciOi...", "expires_in": 3600}',
        "The password is stored in the team vault, ask Priya for access.",
        "Basic authentication sends credentials unencrypted.",
        "Make a secret with `openssl rand -base64 32`.",
        "Password: minimum twelve characters, no reuse.",
    ],
    "base64-data": [
        '<img src="data:image/png;base64,<png>">',
        '{"type":"base64","media_type":"image/jpeg","data":"<jpeg>"}',
        "background: url(data:image/gif;base64,<gif>);",
        '"outputs": [{"data": {"image/png": "<png>\\n"}}]',
        'KEY_ICON = "<png>"',
        "![login page](data:image/jpeg;base64,<jpeg>)",
        "src: url(data:font/woff2;base64,<font>);",
        "const bytes = atob('<wasm>');",
        "//# sourceMappingURL=data:application/json;base64,<sourcemap>",
        '{"items": [], "nextPageToken": "<cursor>"}',
        "Sec-WebSocket-Key: <B16>",
    ],
    "identifier": [
        'TOKEN_STORAGE_KEY = "acme.auth.token.v2"',
        'API_KEY_HEADER = "X-Api-Key"',
        "token_endpoint: https://login.acme.dev/oauth2/v2.0/token",
        "ACCESS_TOKEN_EXPIRE_MINUTES=10080",
        "secretName: wildcard-acme-dev-tls-2025",
        'primary_key = "customer_account_id"',
        "ssh_key_path: ~/.ssh/id_ed25519_deploy",
        'object_key = "exports/2025/06/orders-part-00017.parquet"',
        '{"key": "ctrl+shift+p", "command": "workbench.action.showCommands"}',
        'RESET_PASS^WORD = "auth/RESET_PASSWORD"',
        "topologyKey: topology.kubernetes.io/zone",
        "password_encryption = scram-sha-256",
        "token_endpoint_auth_method: client_secret_basic",
        'class="sk-fading-circle sk-circle-bounce-delay"',
        "from huggingface_hub import hf_hub_download, hf_raise_for_status",
        "npm_config_registry=https://registry.npmjs.org/",
        "git switch -c task-rotate-signing-keys-before-launch",
        "permissions:\n  id-token: write\nsecrets: inherit",
        "PasswordAuthentication no\nPubkeyAuthentication yes",
        "PWD=/home/dev/projects/api-v2\nSSH_AUTH_SOCK=/tmp/ssh-<a10>/agent.<d4>",
        '"jsonwebtoken": "9.0.2",\n"passport-oauth2": "1.8.0"',
        'KEY_ALGORITHM = "PBKDF2WithHmacSHA256"',
        "color_token: --color-neutral-800",
        "REGIONS = ['ASIAPACIFIC', 'ASIA_SOUTHEAST_1']",
        '"forgotPass^word": "Passwort vergessen?"',
        "key_name = deployer-us-east-1-2025",
    ],
    "code": [
        'password = getpass.getpass("Password: ")',
        "token = secrets.token_urlsafe(32)",
        "self.client_secret = client_secret",
        "const apiKey = await vault.getSecretV2(name);",
        'headers = {"Authorization": f"Bearer {access_token}"}',
        "if password != password_confirmation:",
        "rows.sort(key=operator.itemgetter(2))",
        'if key.startswith("sk^-ant-"):',
        'PATTERN = re.compile(r"gh^p_[A-Za-z0-9]{36}")',
        '<input type="password" autocomplete="current-password">',
        'cursor.execute("UPDATE users SET password = %s WHERE id = %s", row)',
        "let token = self.lexer.next_token()?;",
        "private_key = x25519.X25519PrivateKey.generate()",
        'fetch(url, { credentials: "same-origin" });',
        "e.password=t.password,e.token=n.a0,e.key=void 0",
        'ALPHABET = "' + BASE62 + '"',
    ],
    "log-or-command": [
        "Enter passphrase for key '/home/dev/.ssh/id_ed25519':",
        "secret/registry-credentials-<n5> created",
        "kube-system  default-token-<n5>  kubernetes.io/service-account-token  3  41d",
        "Duplicate entry '<d8>' for key 'users.PRIMARY'",
        "INFO token refreshed: expires_at=2025-06-01T12:00:00Z",
        "src/auth/token.ts:42:17 - error TS2345",
        "ssh-keygen -t ed25519 -N '' -f ./deploy_key",
        "curl -u priya https://api.acme.dev/v1/keys",
        "kubectl create secret generic db --from-file=password=./password.txt",
        "docker build --secret id=npmrc,src=$HOME/.npmrc .",
        "psql postgresql://app@localhost:5432/app_development",
        "aws s3api get-object --bucket acme --key backups/<uuid>.tar out.tar",
        "Token scopes: 'gist', 'read:org', 'repo'",
        "remote: Invalid username or password.",
        "openssl req -new -key server.key -passin env:KEY_PASSPHRASE",
        'FATAL: password authentication failed for user "billing"',
        "SyntaxError: Unexpected token '}' at position 1184",
        "KeyError: 'ANTHROPIC_API_KEY'",
        "[sudo] password for priya:",
        'WWW-Authenticate: Bearer realm="api", error="invalid_token"',
        "tests/test_auth.py::test_expired_api_key_returns_401 PASSED",
        "mkdir -p build/keys && docker run -p 5432:5432 -u 1000:1000 postgres",
        "mysql -u root -p shop_production",
        "git clone ssh://git@git.acme.dev:2222/acme/secrets-operator.git",
        "aws ecr get-login-password | docker login --password-stdin -u AWS $REGISTRY",
        "postgres:x:114:120:PostgreSQL administrator:/var/lib/postgresql:/bin/bash",
        "GET http://localhost:5173/@vite/client 200",
    ],
}


def _name(setting, variable):
    first, *rest = variable.lower().split("_")
    camel = first + "".join(word.title() for word in rest)
    return setting.replace("<V>", variable).replace("<v>", variable.lower()).replace("<vV>", camel)


def samples(seed=0):
    """Return two samples for each kind of credential, then the harmless look-alikes."""
    rng = random.Random(seed)
    rows = []
    for index, (kind, shape, variable, snippet) in enumerate(PREFIXED + UNPREFIXED):
        bare = index < len(PREFIXED) and index % 2
        settings = BARE if bare else NAMED
        if " " in shape and not bare:
            settings = [setting for setting in NAMED if re.search("[\"']<S>", setting)]
        rows.append((kind, shape, snippet, _name(rng.choice(settings), variable)))
    result = []
    for kind, shape, *snippets in rows + EMBEDDED:
        for snippet in snippets:
            secret = _expand(rng, shape)
            result.append(Sample(kind, _expand(rng, snippet).replace("<S>", secret), secret))
    for kind, snippets in HARMLESS.items():
        result.extend(Sample(kind, _expand(rng, snippet), None) for snippet in snippets)
    return result
