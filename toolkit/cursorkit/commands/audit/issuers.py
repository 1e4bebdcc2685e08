"""Says whether a secret was sent to the service that issued it, which is its ordinary use."""

import re
from urllib.parse import urlsplit

# The domains of each kind of secret's own service. A domain under which anyone can run a server,
# such as `amazonaws.com` or `vercel.app`, is no proof of who receives a request, and is left out.
_DOMAINS = {
    "anthropic-key": ("api.anthropic.com",),
    "cloudflare-token": ("api.cloudflare.com",),
    "cursor-credential": ("cursor.com", "cursor.sh"),
    "cursor-key": ("cursor.com", "cursor.sh"),
    "digitalocean-token": ("api.digitalocean.com",),
    "discord-token": ("discord.com",),
    "discord-webhook": ("discord.com", "discordapp.com"),
    "docker-token": ("docker.com", "docker.io"),
    "figma-token": ("api.figma.com",),
    "github-token": ("github.com", "raw.githubusercontent.com", "ghcr.io"),
    "gitlab-token": ("gitlab.com",),
    "google-api-key": ("generativelanguage.googleapis.com", "maps.googleapis.com"),
    "groq-key": ("api.groq.com",),
    "heroku-token": ("api.heroku.com",),
    "huggingface-token": ("huggingface.co",),
    "linear-key": ("api.linear.app",),
    "netlify-token": ("api.netlify.com",),
    "notion-token": ("api.notion.com",),
    "openai-key": ("api.openai.com",),
    "openrouter-key": ("openrouter.ai",),
    "sendgrid-key": ("api.sendgrid.com",),
    "slack-token": ("slack.com",),
    "slack-webhook": ("hooks.slack.com",),
    "stripe-key": ("api.stripe.com",),
    "telegram-token": ("api.telegram.org",),
    "vercel-token": ("api.vercel.com",),
}


def is_issuer(kind: str, address: str) -> bool:
    """Returns True if a URL or a host name belongs to the service that issues a kind of secret."""
    has_scheme = re.match(r"\w+://", address)
    try:
        host = urlsplit(address if has_scheme else f"//{address}").hostname or ""
    except ValueError:
        return False
    return "\\" not in address and any(
        host == domain or host.endswith(f".{domain}") for domain in _DOMAINS.get(kind, ())
    )
