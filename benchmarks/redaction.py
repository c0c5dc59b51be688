"""How many credentials `redact` blanks, how many lookalikes it spoils, and what it costs.

python benchmarks/redaction.py

Every value is drawn at run time. In a form, «…» is the secret; <a32> is 32 letters and digits (see ALPHABETS).
"""

import argparse
import random
import re
import string
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

from icecli.base.secrets import redact

_ALPHANUMERIC = string.ascii_letters + string.digits
ALPHABETS = {
    "a": _ALPHANUMERIC,
    "b": _ALPHANUMERIC + "+/",
    "u": _ALPHANUMERIC + "-_",
    "h": "0123456789abcdef",
    "d": string.digits,
    "l": string.ascii_lowercase + string.digits,
    "w": string.ascii_lowercase,
    "C": string.ascii_uppercase + "234567",
}
UUID = "<h8>-<h4>-4<h3>-a<h3>-<h12>"
FORMS = [
    # Vendors' tokens
    "the key id is «AKIA<C16>»",
    "aws_secret_access_key = «<b40>»",
    "push with «ghp_<a36>»",
    "use «github_pat_<a22>_<a59>» for CI",
    "gitlab gave me «glpat-<a20>»",
    "try «sk-ant-api03-<u93>AA» instead",
    "try «sk-proj-<u74>T3BlbkFJ<u74>» instead",
    "router: «sk-or-v1-<h64>»",
    "groq gave me «gsk_<a52>»",
    "grok uses «xai-<a80>»",
    "search with «pplx-<a48>»",
    "replicate: «r8_<a37>»",
    "log in with «hf_<w34>»",
    "charge with «sk_live_<a24>»",
    "the endpoint signs with «whsec_<a32>»",
    "the bot is «xoxb-<d12>-<d13>-<a24>»",
    "post to https://hooks.slack.com/services/«T<C8>/B<C10>/<a24>»",
    "post to https://discord.com/api/webhooks/<d18>/«<u68>»",
    "maps: «AIza<u35>»",
    "the client has «GOCSPX-<u28>»",
    "mail goes through «SG.<u22>.<u43>»",
    "//registry.example.org/:_authToken=«npm_<a36>»",
    "upload with «pypi-AgEIcHlwaS5vcmc<u90>»",
    "droplets: «dop_v1_<h64>»",
    "the shop has «shpat_<h32>»",
    "databricks: «dapi<h32>»",
    "vault login «hvs.<u95>»",
    "issues: «lin_api_<a40>»",
    "dashboards: «glsa_<a32>_<h8>»",
    "doppler run with «dp.pt.<a43>»",
    "postman: «PMAK-<h24>-<h34>»",
    "telegram bot token «<d10>:AA<u33>»",
    "jira takes «ATATT3<u186>»",
    "docker hub: «dckr_pat_<a27>»",
    "supabase: «sbp_<h40>»",
    "cookie «eyJhbGciOiJIUzI1NiJ9.eyJ<a40>.<u43>»",
    "-----BEGIN OPENSSH PRIVATE" + " KEY-----\n«<b70>»\n<b70>\n-----END OPENSSH PRIVATE KEY-----",
    # Command lines
    "mysql -u root -p«<h16>»",
    "mysqldump -h db -u app -p'«<w6>!<d3>»' shop > shop.sql",
    "curl -u admin:«<h16>» localhost",
    'curl --user "ci:«<a14>»" https://ci.internal/job',
    "sshpass -p «<a12>» ssh deploy@host",
    "redis-cli -h cache -a «<a20>» ping",
    "docker login -u ci -p «<a18>» registry.internal",
    "mongosh --username app --password «<a14>»",
    "wget --http-password=«<w7><d3>» http://files.internal/a",
    "sqlcmd -S db -U sa -P '«<w5>A!<d4>»'",
    "keytool -list -keystore app.jks -storepass «<a12>»",
    "openssl pkcs12 -in a.p12 -passin pass:«<a12>»",
    "kubectl create secret generic db --from-literal=password=«<a16>»",
    'curl -H "Authorization: Bearer «<a40>»" localhost',
    "curl -H 'X-Api-Key: «<h32>»' localhost",
    "Authorization: Basic «<a26>==»",
    "ALTER USER app WITH PASSWORD '«<a14>»';",
    "CREATE USER app IDENTIFIED BY '«<w8><d2>»';",
    # Connection strings
    "postgres://app:«<a16>»@db:5432/app",
    "redis://:«<h24>»@cache:6379/0",
    "mongodb+srv://app:«<w6>%40<d4>»@cluster0.internal/db",
    "amqp://worker:«<w10>»@queue/",
    "Server=db;Database=app;User Id=sa;Password=«<w6>#<d3>»;",
    "Driver={ODBC Driver 18};Server=db;Uid=app;Pwd=«<a12>»;",
    "jdbc:mysql://db/app?user=app&password=«<a12>»&ssl=true",
    "host=db user=app password=«<a14>» dbname=app",
    "DefaultEndpointsProtocol=https;AccountName=files;AccountKey=«<b86>==»",
    "Endpoint=sb://bus.internal/;SharedAccessKeyName=root;SharedAccessKey=«<b43>=»",
    "app:«<a14>»@tcp(db:3306)/app",
    # Assignments
    "DB_PASS=«<h16>»",
    "export PGPASSWORD=«<w12>»",
    "MYSQL_PWD=«<a12>» mysql app",
    "      POSTGRES_PASSWORD: «<w6>_<d4>»",
    'SMTP_PASS="«<w4> <w4> <w4> <w4>»"',
    "JWT_SECRET=«<h64>»",
    "SECRET_KEY = '«django-insecure-<l20>(#<l10>$<l16>»'",
    "ENCRYPTION_KEY=«<b43>=»",
    f"HEROKU_API_KEY=«{UUID}»",
    "TWILIO_AUTH_TOKEN=«<h32>»",
    '{"client_secret": "«<a5>~<u34>»"}',
    "$env:DB_PASSWORD = '«<a14>»'",
    "ENV ADMIN_PASSWORD «<a14>»",
    "spring.datasource.password=«<w7><d2>»",
    "<password>«<a14>»</password>",
    "machine api.internal login ci password «<a20>»",
    "the staging password is «<w6><d4>!»",
    # Near a name, or in a known format
    "the password for staging is «<a14>»",
    "I changed the password of the admin account to «<w6><d4>!».",
    "our API key for the billing sandbox is `«<h32>»`",
    "use «<a20>» as the token",
    "Here is the token:\n\n```\n«<a32>»\n```",
    "- name: DB_PASSWORD\n  value: «<a16>»",
    "client_secret: >-\n  «<u40>»",
    'os.getenv("API_TOKEN", "«<h32>»")',
    "const secret = process.env.JWT_SECRET || '«<a24>»';",
    "${DB_PASSWORD:-«<a16>»}",
    "echo «<a20>» | docker login -u ci --password-stdin",
    "Cookie: theme=dark; sid=«<l32>»; lang=en",
    "Set-Cookie: _app=«<a40>»; Path=/; HttpOnly",
    "db.internal:5432:app:deploy:«<a14>»",
    "https://files.internal/a.zip?X-Amz-Expires=600&X-Amz-Signature=«<h64>»",
    "https://files.internal/a.zip?sv=2024-05-04&sig=«<a43>%3D»",
    '{"auths": {"registry.internal": {"auth": "«<a38>==»"}}}',
    "apiVersion: v1\ndata:\n  dsn: «<b30>==»\nkind: Secret",
    "| Admin password | «<a14>» |",
    "| Service | Token |\n|---|---|\n| mail | none |\n| billing | «<h32>» |",
    "auth: {\n  user: 'mailer',\n  pass: '«<a16>»'\n}",
    "staging: user deploy, pass «<a16>»",
    "user,password,role\nann,«<a12>»,admin",
]
LOOKALIKES = [
    # Hashes and ids
    "commit <h40>",
    "fixed the token refresh in <h40>",
    "image@sha256:<h64>",
    '"integrity": "sha512-<b86>=="',
    "golang.org/x/oauth2 v0.21.0 h1:<b43>=",
    f"request {UUID} failed",
    f"tenant_id = {UUID}",
    f"Idempotency-Key: {UUID}",
    "cache_key = '<h32>'",
    'ETag: "<h32>"',
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI<b43> ci@host",
    "GPG_KEY_ID=<h16>",
    "PUBLIC_KEY=<b43>=",
    "tool call toolu_01<a22> finished",
    "customer cus_<a14> paid with pi_<a24>",
    "data:image/png;base64,iVBORw0KGgo<b120>",
    "https://docs.internal/document/d/<u44>/edit",
    "dist/assets/password-reset.<h20>.js",
    # Variables and placeholders
    "DB_PASS=${DB_PASS}",
    "export PGPASSWORD=$DATABASE_PASSWORD",
    "password: ${{ secrets.DB_PASSWORD }}",
    "password: '{{ vault_db_password }}'",
    "API_KEY=<your-api-key>",
    "OPENAI_API_KEY=your_api_key_here",
    "GITHUB_TOKEN=ghp_" + "x" * 36,
    "SECRET_KEY=changeme",
    "set PASSWORD=%DB_PASSWORD%",
    "postgres://user:password@localhost/db",
    "postgres://app:${PASSWORD}@db/app",
    'mysql -u root -p"$MYSQL_ROOT_PASSWORD"',
    'curl -u "$USER:$TOKEN" localhost',
    "Authorization: Bearer YOUR_ACCESS_TOKEN",
    "TOKEN=$(cat /run/secrets/token)",
    "password: ********",
    # Commands and settings
    "mysql -u root -p shop_2024",
    "mkdir -p build/x86_64/release",
    "docker run -p 8080:80 -u 1000:1000 nginx",
    "ssh -p 2222 deploy@host",
    "docker login -u ci --password-stdin registry.internal",
    "POSTGRES_PASSWORD_FILE=/run/secrets/db_password",
    "PASSWORD_MIN_LENGTH=12",
    "PASSWORD_HASHER=argon2id",
    "TOKEN_URL=https://auth.internal/oauth2/token",
    "secretName: tls-cert-2024",
    "PWD=/home/dev/project2",
    "password_changed_at: 2024-05-04T10:00:00Z",
    "then pass <a20> to the client",
    "MAX_TOKENS=128000",
    "tokenizer = 'cl100k_base'",
    "--- PASS: TestLogin2FA (0.01s)",
    # Code
    "password = request.form['password']",
    "password = make_password(raw1)",
    "self.password = password",
    "connect(user=user, password=db_password2)",
    'SECRET_KEY = os.environ["SECRET_KEY"]',
    "const token = process.env.GITHUB_TOKEN;",
    "password: Optional[str] = None",
    "password: z.string().min(8),",
    "if password == password2:",
    'PASSWORD_FIELD = "new_password1"',
    '<input type="password" name="password1">',
    '"password": "Password is required"',
    "secret: Secp256k1PrivateKey,",
    # Prose and rules
    "Every password is argon2id-hashed",
    "The password is base64-encoded before it is sent.",
    "Passwords: bcrypt12 at least, never MD5.",
    "The API token is sha256-hashed in the database.",
    "The admin password is 1Password-managed.",
    "Our secret is AES-256-GCM-encrypted at rest.",
    "Never log a password, token or API key.",
    "The password is rotated every 90 days.",
    "Password: required, 12 characters or more",
    "Use Bearer authentication/authorization everywhere.",
    "First pass: utf8-decode every line.",
]
Redact = Callable[[str], str]


def fill(form: str, draw: random.Random) -> str:
    return re.sub(r"<([abuhdlwC])(\d+)>", lambda m: "".join(draw.choices(ALPHABETS[m[1]], k=int(m[2]))), form)


def is_caught(blank: Redact, form: str, draw: random.Random) -> bool:
    """No six characters in a row of the secret are left."""
    before, secret, after = re.split("[«»]", fill(form, draw))
    left = blank(before + secret + after)
    pieces = (secret[at : at + 6] for at in range(len(secret) - 5))
    return not any(piece in left and piece not in before + after for piece in pieces)


def is_spoiled(blank: Redact, form: str, draw: random.Random) -> bool:
    text = fill(form, draw)
    return blank(text) != text


def cpu_seconds(blank: Redact, texts: list[str]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        for text in texts:
            blank(text)
        times.append(time.process_time() - start)
    return min(times)


def report(name: str, blank: Redact, draws: int) -> None:
    draw = random.Random(0)
    missed = [form for form in FORMS for _ in range(draws) if not is_caught(blank, form, draw)]
    spoiled = [form for form in LOOKALIKES for _ in range(draws) if is_spoiled(blank, form, draw)]
    print(f"{name}: caught {1 - len(missed) / draws / len(FORMS):.3f} of {len(FORMS)} forms, ", end="")
    print(f"blanked {len(spoiled) / draws / len(LOOKALIKES):.3f} of {len(LOOKALIKES)} lookalikes")
    for verdict, forms in (("missed", missed), ("blanked", spoiled)):
        for form in dict.fromkeys(forms):
            print(f"  {verdict} {forms.count(form)}/{draws}: {form!r}")
    code = [path.read_text("utf-8") for path in Path(sysconfig.get_path("stdlib")).glob("*.py")]
    size = sum(map(len, code)) / 1e6
    print(f"  {1000 * cpu_seconds(blank, code) / size:.0f} ms of CPU for each MB of Python's library")
    growth = {
        unit: cpu_seconds(blank, [unit * (200_000 // len(unit))]) / cpu_seconds(blank, [unit * (20_000 // len(unit))])
        for unit in ("a", "1", " ", "-", "=", "password=", "mysql ", "://a:")
    }
    print(f"  a run ten times as long takes at most {max(growth.values()):.0f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10, help="values drawn for each form")
    options = parser.parse_args()
    report("ice", redact, options.draws)


if __name__ == "__main__":
    main()
