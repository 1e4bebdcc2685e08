"""An example of each kind of secret, and two ways to search for one."""

import uuid

from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.secrets.matching import find_hits
from cursorkit.secrets.scan import sift_rows
from tests.secrets.made_up import HEX, UPPER, jwt, noise, password, private_key


def token(kind, prefix, length, alphabet=None):
    secret = prefix + (noise(length, alphabet=alphabet) if alphabet else noise(length))
    return kind, "use {} here", secret, prefix + "x" * length


EXAMPLES = [
    ("private-key", "key:\n{}\n", private_key(), private_key(["..."])),
    ("private-key", "id.pem:{}\n", private_key().replace("\n", "\nid.pem:"), private_key(["..."])),
    ("aws-access-key", "id {}.", "AK" + "IA" + noise(16, 0, UPPER), "AK" + "IAIOSFODNN7EXAMPLE"),
    ("aws-secret-key", "aws_secret_access_key = {}", noise(19) + "/" + noise(20), "A" * 40),
    token("google-api-key", "AI" + "za", 35),
    token("google-oauth-token", "ya" + "29.", 60),
    ("azure-key", "AccountName=a;AccountKey={};Suffix=b", noise(86) + "==", "<account key>"),
    token("digitalocean-token", "dop" + "_v1_", 64, HEX),
    token("github-token", "gh" + "p_", 36),
    token("github-token", "github" + "_pat_", 82),
    token("gitlab-token", "gl" + "pat-", 20),
    token("anthropic-key", "sk-" + "ant-api03-", 95),
    token("openrouter-key", "sk-" + "or-v1-", 64, HEX),
    token("openai-key", "sk-" + "proj-", 100),
    ("openai-key", "use {}", "sk-" + noise(48), "sk-folding-cube-with-3-long-class-names"),
    token("huggingface-token", "hf" + "_", 34),
    token("groq-key", "gsk" + "_", 52),
    token("xai-key", "xai" + "-", 80),
    token("slack-token", "xox" + "b-1234567890-", 24),
    (
        "slack-webhook",
        "https://hooks.slack.com/services/{}",
        f"T0A/B0B/{noise(24)}",
        "T0/B0/" + "X" * 24,
    ),
    token("stripe-key", "sk" + "_live_", 24),
    token("sendgrid-key", f"SG.{noise(22)}.", 43),
    token("npm-token", "npm" + "_", 36),
    token("pypi-token", "pypi" + "-AgE", 80),
    ("jwt", "cookie {};", jwt(), jwt({"page": "not a token"})),
    ("url-password", "postgres://app:{}@db.internal/shop", password(), "${DB_PASSWORD}"),
    ("url-password", "redis://:{}@cache:6379", f"p@é{password()}", "password"),
    ("authorization-header", "-H 'Authorization: Bearer {}'", noise(30), "$API_TOKEN"),
    ("env-secret", "PORT=80\nDB_PASSWORD={}\nHOST=db", "correcthorse", "your_password_here"),
    ("env-secret", 'export SESSION_SECRET="{}"', "two plain words", "$(cat secret.txt)"),
    ("env-secret", "DATADOG_API_KEY={}", noise(32, 0, HEX), "process.env.DATADOG"),
    ("env-secret", "  DEPLOY_APP_KEY: {}", noise(20), "os.environ['KEY_2']"),
    ("command-password", "deploy --password {} --now", password(), "flag"),
    ("command-password", "mysql -u root -p{} shop", password(), "$PASSWORD"),
    ("command-password", "curl -s -u bob:{} http://a.test", password(), "<password>"),
    ("assigned-secret", "Server=db;Password={};Database=shop", password(), "@password"),
    ("assigned-secret", "/v1?api_key=$KEY&secret={}&page=2", password(), "{secret}"),
    ("assigned-secret", 'const apiKey = "{}";', noise(24), "YOUR_API_KEY_1"),
    ("assigned-secret", "password:\t{}", password(), "hashlib.sha256(typed)"),
    ("assigned-secret", "token: '{}'", noise(24), str(uuid.UUID(noise(32, 0, HEX)))),
]


def hits(text):
    return [(hit.kind, hit.value.decode()) for hit in find_hits(text.encode())]


def hits_in_row(value):
    """As a scan does it: through the filter, then taken apart."""
    suspects = [row for sifted in sift_rows([("key", value)]) for _, row in sifted.suspects]
    texts = (text for row in suspects for _, text in texts_in(row, TextPlace(), ()))
    return [hit for text in texts for hit in find_hits(text)]


BADGE = "acme-" + noise(20)


ACME = "[[rules]]\nid = 'acme'\nregex = '''\\bacme-[[:alnum:]]{20}\\b'''\n"
