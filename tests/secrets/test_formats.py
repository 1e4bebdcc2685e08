"""An example of each token format and file of credentials, written from what is known of it."""

import base64
import json
import re
import string
import uuid

import pytest

from cursorkit.secrets import redaction as titles
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.rules import compile_bytes, rule_book
from tests.secrets.examples import EXAMPLES, hits, hits_in_row
from tests.secrets.made_up import HEX, LETTERS, UPPER, noise, password, private_key
from tools.measure.secret_rates import measure

ALPHABETS = {
    "a": LETTERS,
    "h": HEX,
    "H": HEX.upper(),
    "U": UPPER,
    "l": string.ascii_lowercase + string.digits,
    "d": string.digits,
}
# <a36> is 36 letters and digits, and <u> is a UUID.
SHAPES = """
aws-access-key ABIA<U16>; aws-session-token IQoJb3JpZ2lu<a300>; aws-bedrock-key ABSK<a120>=
amazon-token amzn1.oa2-cs.v1.<h64>; google-api-key AQ.Ab8<a47>; google-oauth-token GOCSPX-<a28>
google-oauth-token 1//0<a30>-<a70>; firebase-server-key AAAA<a7>:APA91b<a134>
alibaba-access-key LTAI<a20>; tencent-access-key AKID<a32>; yandex-token AQVN<a36>
cloudflare-token cfut_<a48>; cloudflare-token v1.0-<h24>-<h146>; heroku-token HRKU-<a60>
fly-token fo1_<a43>; fly-token fm2_<a200>; vercel-token vcp_<a56>
vercel-token vercel_blob_rw_<a16>_<a30>; netlify-token nfp_<a36>; render-key rnd_<a28>
deno-token ddp_<a36>; tailscale-key tskey-auth-<a12>-<a32>; pulumi-token pul-<h40>
openshift-token sha256~<a43>; rancher-token token-<l5>:<l54>; k3s-token K10<h64>::server:<h32>
docker-swarm-token SWMTKN-1-<l50>-<l25>; azure-key <a52>JQQJ99<a26>; azure-key <a76>+ASt<a6>==
azure-client-secret <a3>8Q~<a20>.<a13>; terraform-token <a14>.atlasv1.<a67>
vault-token hvs.<a24>; vault-token hvs.CAES<a9>-<a9>_<a70>; doppler-token dp.st.dev.<a43>
1password-token ops_eyJ<a250>; 1password-secret-key A3-<U6>-<U6>-<U5>-<U5>-<U5>-<U5>
bitwarden-token 0.<u>.<a30>:<a22>==; infisical-token st.<u>.<h32>.<h32>
age-key AGE-SECRET-KEY-1<U58>; wallet-key xprv<a107>; nats-seed SUA<U55>
gitlab-token glrt-<a20>; bitbucket-token ATBB<a32>; atlassian-token ATATT3<a177>=<H8>
sourcegraph-token sgp_<h16>_<h40>; circleci-token CCIPAT_<a22>_<h40>; buildkite-token bkua_<h40>
harness-token pat.<a22>.<h24>.<a20>; octopus-key API-<U32>; sonar-token squ_<h40>
snyk-token snyk_uat.<h8>.<a90>; chromatic-token chpt_<h15>; rubygems-key rubygems_<h48>
nuget-key oy2<l43>; crates-token cio<a32>; clojars-token CLOJARS_<h60>; jsr-token jsrp_<a35>
packagist-token packagist_ort_<h68>; docker-token dckr_pat_<a27>; artifactory-token AKCp<a69>
langfuse-key sk-lf-<u>; helicone-key sk-helicone-<l7>-<l7>-<l7>-<l7>; cursor-key key_<h64>
perplexity-key pplx-<a48>; replicate-token r8_<a37>; fireworks-key fw_<a24>
together-key tgp_v1_<a43>; cerebras-key csk-<l48>; nvidia-key nvapi-<a64>
anyscale-key esecret_<l26>; voyage-key pa-<a43>; jina-key jina_<h32><a28>; elevenlabs-key sk_<h48>
runpod-key rpa_<a46>; modal-token as-<a22>; langsmith-key lsv2_pt_<h32>_<h10>
llamacloud-key llx-<a48>; wandb-key wandb_v1_<a27>_<a49>; kaggle-token KGAT_<h32>
pinecone-key pcsk_<a6>_<a63>; tavily-key tvly-dev-<a32>; firecrawl-key fc-<h32>
brave-search-key BSA<a28>; apify-token apify_api_<a36>; e2b-key e2b_<h40>
browserbase-key bb_live_<a27>; context7-key ctx7sk-<u>; supabase-key sbp_<h40>
supabase-key sb_secret_<a22>_<a8>; planetscale-token pscale_pw_<a43>; neon-key napi_<l64>
mongodb-key mdb_sa_sk_<a40>; cockroachdb-key CCDB1_<a22>_<a40>; xata-key xau_<a33>
databricks-token dapi<h32>-2; dbt-token dbtc_<a50>; prefect-key pnu_<a36>
confluent-secret cflt<a60>; elastic-key essu_<a90>==; appwrite-key standard_<h256>
convex-key prod:calm-otter-123|<a60>; trigger-dev-key tr_prod_<a20>; inngest-key signkey-prod-<h64>
sentry-token sntryu_<h64>; sentry-token sntrys_<a120>_<a43>; grafana-token glc_<a120>==
grafana-token glsa_<a32>_<h8>; newrelic-key NRAK-<U27>; newrelic-key <h36>NRAL
dynatrace-token dt0c01.<U24>.<U64>; honeycomb-key hcaik_<l58>; axiom-token xaat-<u>
logfire-token pylf_v1_us_<a44>; posthog-key phx_<a47>; launchdarkly-key sdk-<u>
slack-token xoxe.xoxp-1-<a160>; slack-token xoxd-<a40>%2B<a60>; twilio-key SK<h32>
telnyx-key KEY<H32>_<a22>; mailgun-key key-<h32>; mailchimp-key <h32>-us21
brevo-key xkeysib-<h64>-<a16>; resend-key re_<a8>_<a24>; mailersend-token mlsn.<h64>
onesignal-key os_v2_app_<l103>; matrix-token syt_<a8>_<a20>_<a6>; intercom-token dG9rO<a54>=
telegram-token <d10>:AA<a33>; discord-token MTIzNDU2Nzg5MDEyMzQ1Njc4.G<a5>.<a38>
square-token EAAA<a60>; meta-token EAA<a190>; twitter-token AAAAAAAAAAAAAAAAAAAAAB<a40>%3D<a50>
linkedin-secret WPL_AP1.<a16>.<a6>==; pinterest-token pina_<U96>; stripe-key whsec_<a32>
square-token sq0csp-<a43>; braintree-token access_token$production$<l16>$<h32>
paddle-key pdl_live_apikey_<l26>_<a22>_<a3>; polar-token polar_oat_<a43>
plaid-token access-production-<u>; flutterwave-key FLWSECK-<h32>-X
mercadopago-token APP_USR-<d16>-<d6>-<h32>-<d9>; xendit-key xnd_production_<a60>
shopify-token shpat_<h32>; woocommerce-secret cs_<h40>; easypost-key EZAK<a54>
shippo-token shippo_live_<h40>; duffel-token duffel_live_<a43>; notion-token ntn_<d11><a35>
notion-token secret_<a43>; linear-key lin_api_<a40>; figma-token figd_<a40>
airtable-token pat<a14>.<h64>; asana-token 2/<d16>/<d16>:<h32>; clickup-token pk_<d8>_<U32>
trello-token ATTA<h64><H8>; dropbox-token sl.<a136>; hubspot-token pat-na1-<u>
salesforce-token 00D<a12>!AQ<a40>.<a53>; zoho-token 1000.<h32>.<h32>; postman-key PMAK-<h24>-<h34>
readme-key rdme_<l70>; typeform-token tfp_<a44>_<a14>; contentful-token CFPAT-<a43>
frameio-token fio-u-<a64>; adobe-secret p8e-<a32>; mapbox-token sk.eyJ<a80>.<a22>
ory-token ory_pat_<a32>; stytch-secret secret-live-<a35>=; paseto v4.local.<a120>
docker-auth eyJhdXRocyI6<a80>; cloudflare-token eyJhIjoi<a170>; neon-key npg_<a12>
aiven-password AVNS_<a19>; azure-key <a33>+ASb<a6>=
"""


def built(shape):
    def part(match):
        if match[1] == "u":
            return str(uuid.UUID(noise(32, match.start(), HEX)))
        return noise(int(match[2]), match.start(), ALPHABETS[match[1]])

    return re.sub(r"<(\w)(\d*)>", part, shape)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


TOKENS = [
    (kind, "use {} here", built(shape))
    for kind, shape in map(str.split, re.split("[;\n]", SHAPES.strip()))
]
LOGIN, LONG, WORD = encoded(f"bob:{password()}"), noise(40), password()
PLACED = [
    ("kubeconfig-key", "user:\n  client-key-data: {}\n", encoded(private_key())),
    ("assigned-secret", "users:\n- name: ci\n  user:\n    token: {}\n", LONG),
    ("encoded-private-key", "data:\n  tls.key: {}\n", encoded(private_key())),
    ("putty-key", "Private-Lines: 2{}\nPrivate-MAC: 1", f"\n{noise(64)}\n{noise(40)}"),
    ("openvpn-key", "-----BEGIN OpenVPN Static key V1-----{}\n-----", built("\n<h32>\n<h32>")),
    ("slack-webhook", "https://hooks.slack.com/triggers/{}", built("T<U10>/<d13>/<h32>")),
    ("discord-webhook", "https://discord.com/api/webhooks/{}", built("<d18>/<a68>")),
    ("teams-webhook", "https://a.test/webhookb2/a@b/IncomingWebhook/{}", built("<h32>/<u>")),
    ("zapier-webhook", "https://hooks.zapier.com/hooks/catch/{}/", built("<d7>/<l7>")),
    ("telegram-token", "https://api.telegram.org/bot{}/getMe", built("<d10>:AA<a33>")),
    ("vault-token", "vault login {}", built("hvs.<a90>")),
    ("command-password", "vault login {}", built("s.<a24>")),
    ("command-password", "sqlcmd -S db -U sa -P '{}'", WORD),
    ("command-password", "keytool -list -storepass {}", WORD),
    ("command-password", "ngrok config add-authtoken {}", built("<a27>_<a21>")),
    ("netrc-password", "machine git.test\n  login bob\n  password {}\n", "opensesame"),
    ("netrc-password", "machine git.test password {} login bob", WORD),
    ("pgpass-password", "db.test:5432:shop:bob:{}\n", WORD),
    ("pgpass-password", "*:*:*:postgres:{}", "opensesame"),
    ("docker-auth", '{{"auths": {{"ghcr.io": {{"auth": "{}"}}}}}}', LOGIN),
    ("npmrc-auth", "//npm.test/:_auth={}", LOGIN),
    ("assigned-secret", "//npm.test/:_authToken={}", built("<u>")),
    ("authorization-header", "headers.set(name, 'Basic {}')", LOGIN),
    ("authorization-header", "headers.set(name, 'Bearer {}')", LONG),
    ("authorization-header", "Authorization: SSWS {}", LONG),
    ("connection-password", "Driver=x;Uid=sa;Pwd={};Encrypt=yes", "opensesame"),
    ("connection-password", "jdbc:oracle:thin:scott/{}@db:1521/shop", WORD),
    ("connection-password", "app:{}@tcp(db:3306)/shop", WORD),
    ("url-password", "git clone https://{}@github.com/a/b", built("<h40>")),
    ("signed-url", "https://a.test/b?X-Amz-Expires=60&X-Amz-Signature={}&x=1", built("<h64>")),
    ("signed-url", "https://a.test/b?sv=2022-11-02&sp=r&sig={}", built("<a20>%2B<a22>%3D")),
    ("session-cookie", "Cookie: theme=dark; sessionid={}; lang=en", built("<l32>")),
    ("sql-password", "CREATE USER bob WITH PASSWORD '{}';", "opensesame"),
    ("sql-password", "alter user 'bob'@'%' identified by '{}';", WORD),
    ("recovery-phrase", 'MNEMONIC="{}"', "oak elm fir ash yew bay box fig gum lime pear plum"),
    ("assigned-secret", "<server><password>{}</password></server>", WORD),
    ("assigned-secret", "define('DB_PASSWORD', '{}');", WORD),
    ("assigned-secret", 'os.environ["API_KEY"] = "{}"', LONG),
    ("assigned-secret", 'const apiKey: string = "{}";', LONG),
    ("assigned-secret", 'password: "{}"', "Qz(7" + WORD),
    ("assigned-secret", "auth: {{ user: 'bob', pass: '{}' }}", WORD),
    ("assigned-secret", "requirepass {}", WORD),
    ("assigned-secret", "Ocp-Apim-Subscription-Key: {}", built("<h32>")),
    ("assigned-secret", 'algoliaKey = "{}"', built("<h32>")),
    ("env-secret", "- name: DB_PASSWORD\n  value: {}\n", WORD),
    ("env-secret", "ENV DB_PASSWORD {}", WORD),
    ("env-secret", "WEATHER_KEY={}", built("<h32>")),
    ("env-secret", "A=1\0DB_PASSWORD={}\0HOME=/root", WORD),
    ("env-secret", "VAULT_TOKEN={}", built("s.<a24>")),
    ("stated-secret", "the password for the staging box is {}.", WORD),
    ("assigned-secret", "passphrase: {}", "otter-gravel-comet-tundra"),
    ("command-password", "wandb login {}", built("<h40>")),
    ("stated-secret", "my Mistral key is {}, use it", LONG),
    ("stated-secret", "here is my API key: {}", LONG),
]


@pytest.mark.parametrize(("kind", "text", "secret"), TOKENS + PLACED, ids=lambda each: each[:12])
def test_each_format_is_found_at_any_depth_of_json_and_masked(kind, text, secret):
    whole = text.format(secret)
    assert hits(whole) == [(kind, secret)]
    assert Masker()(whole) == titles.masked_title(whole) == text.format("[hidden]")
    for _ in range(3):
        whole = json.dumps({"result": whole})
        assert [(h.kind, h.value.decode()) for h in hits_in_row(whole.encode())] == [(kind, secret)]


def test_every_rule_has_an_example():
    examples = [
        (kind, text.format(secret)) for kind, text, secret, *_ in EXAMPLES + TOKENS + PLACED
    ]
    for rule in rule_book().rules:
        texts = (text.encode() for kind, text in examples if kind == rule.kind)
        assert any(map(compile_bytes(rule.pattern).search, texts)), rule.pattern


def test_no_prefix_raises_an_alarm_before_a_placeholder():
    shapes = re.findall(r"\S*<\S+[^;\s]", SHAPES)
    texts = [re.sub(r"<\w(\d*)>", lambda part: "x" * int(part[1] or 36), each) for each in shapes]
    assert len(texts) > 150
    assert [text for text in texts if hits(text)] == []


@pytest.mark.parametrize(
    "text",
    [
        "privateKey: Uint8Array",
        "function sign(secretKey: Uint8Array, privateKey: Ed25519PrivateKey): Base64String {",
        "private_key: ed25519::SigningKey, secret: bytes32, password = newPassword2",
        "apiKey: config.apiKey!, password: password!, secret: *secret, token := &oauth2.Token{",
        'EOS_TOKEN="<|im_end|>"\nPAD_TOKEN=[PAD]\nBOS_TOKEN="<s>"\nIMAGE_TOKEN="<image_1>"',
        'DEFAULT_TOKEN = "<|reserved_special_token_0|>"\nSTOP_TOKEN=Observation',
        f"next_page_token: {LONG}\ncsrf_token={LONG}",
        f"STRIPE_PUBLISHABLE_KEY=pk_live_{LONG}\nRECAPTCHA_SITE_KEY={LONG}\nPUBLIC_KEY={LONG}",
        "DB_PASSWORD=prod/shop/db-password\nSIGNING_KEY=certs/signing2.pem",
        f"password: $2b$12${noise(53)}",
        f"client-certificate-data: {encoded('-----BEGIN CERTIFICATE-----' + noise(200))}",
        f"data:image/jpeg;base64,{noise(70)}/EAA{noise(120)}+{noise(9)}",
        "hvs.someVeryLongMemberNameOfAnObject as-ThisIsALongerClassName",
        "the machine will ask: login name and password again. The password is required.",
        "src/db.py:5431:def connect():\n2001:4860:4860:0:8888",
        'MNEMONIC="' + "test " * 11 + 'junk"',
        "password: z.string().min(12), login(password: String!): User",
        "ANTHROPIC_API_KEY=sk-ant-...\ncolor_token: --color-neutral-800",
        "Basic authentication, with a Bearer token_from_the_environment",
    ],
)
def test_code_public_values_and_prose_raise_no_alarm(text):
    assert hits(text) == []


@pytest.mark.parametrize(("kind", "text", "secret", "_"), EXAMPLES, ids=lambda each: each[:12])
def test_the_cheap_test_for_titles_lets_no_secret_by(kind, text, secret, _):
    assert titles.masked_title(text.format(secret)) == text.format("[hidden]")


def test_a_token_that_a_title_cuts_short_is_masked():
    assert titles.masked_title(f"Push with ghp_{noise(36)[:21]}...") == "Push with [hidden]..."
    assert titles.masked_title(f"Is sk_live_{noise(18)}") == "Is [hidden]"


@pytest.mark.parametrize(
    "title",
    [
        "Fix: the login page's password field",
        "Upgrade to Python 3.12 and OAuth2",
        "Refactor useAuthenticationState in src/hooks/auth.ts",
        "API key rotation - token refresh (2026-01-05)",
    ],
)
def test_an_ordinary_title_loads_no_rules(title, monkeypatch):
    monkeypatch.setattr(titles, "_masker", None)
    assert titles.masked_title(title) == title


def test_the_model_labelled_set_is_found_with_few_false_alarms():
    rates = measure([0])
    assert rates.recall >= 0.9
    assert rates.precision >= 0.95
