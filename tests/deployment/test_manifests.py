"""The chart against a real Kubernetes API server, and the other deployment files against their own schemas."""

import os
import shlex
import subprocess

import pytest
import yaml
from ray.autoscaler._private.util import validate_config
from ray.serve.schema import ServeDeploySchema

from opforge.ports import free_port
from opforge.serving.server import application
from processes import Job, wait_for
from servers import program
from services import QUIET, ROOT

REQUIRED = {"image": "registry.example/opforge:1", "secretName": "opforge"}
ARGUMENTS = ["train", "--data", "s3://b/it's here; $(id).h5"]
TRIAL = {"job": {"enabled": True, "arguments": ARGUMENTS}, "cluster": {"gpu": {"max": 4}}}
PRODUCTION = {
    "postgres": {"bundled": False, "uri": "postgresql+psycopg2://mlflow@db.example/mlflow"},
    "s3": {"bundled": False, "storage": "s3://team/opforge"},
    "workerServiceAccount": "default",
    "networkPolicy": {"clients": [{"namespaceSelector": {"matchLabels": {"team": "cfd"}}}]},
}
EXTERNAL = PRODUCTION | {"mlflow": {"bundled": False, "uri": "https://mlflow.example"}}


def helm(values):
    command = [program("helm"), "template", "trial", ROOT / "helm/opforge", "--values", "-"]
    return subprocess.run(command, input=yaml.dump(values), text=True, capture_output=True)


def render(values):
    done = helm(REQUIRED | values)
    assert done.returncode == 0, done.stderr
    return [document for document in yaml.safe_load_all(done.stdout) if document]


def walk(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from walk(inner)


@pytest.fixture(scope="module")
def kubectl(assets, tmp_path_factory):
    folder, (client, peer, port) = tmp_path_factory.mktemp("kubernetes"), (free_port() for _ in range(3))
    (folder / "tokens.csv").write_text("test-token,admin,1,system:masters\n")
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "key"], check=True, **QUIET)
    store, members = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    etcd = {"data-dir": folder / "etcd", "listen-client-urls": store, "advertise-client-urls": store}
    etcd |= {
        "listen-peer-urls": members,
        "initial-advertise-peer-urls": members,
        "initial-cluster": f"default={members}",
    }
    api = {"etcd-servers": store, "bind-address": "127.0.0.1", "advertise-address": "127.0.0.1", "secure-port": port}
    api |= {"endpoint-reconciler-type": "none", "cert-dir": folder, "token-auth-file": folder / "tokens.csv"}
    api |= {"service-account-key-file": folder / "key", "service-account-signing-key-file": folder / "key"}
    api |= {"service-account-issuer": "https://127.0.0.1", "service-cluster-ip-range": "10.0.0.0/24"}
    api |= {"authorization-mode": "RBAC", "disable-admission-plugins": "ServiceAccount"}
    login = [
        f"--server=https://127.0.0.1:{port}",
        "--token=test-token",
        "--insecure-skip-tls-verify",
        f"--cache-dir={folder}",
    ]

    def run(*arguments, documents=()):
        command = [program("kubectl"), *login, *map(str, arguments)]
        env = os.environ | {"KUBECONFIG": str(folder / "none")}
        return subprocess.run(command, input=yaml.dump_all(documents), text=True, capture_output=True, env=env)

    def start(name, flags):
        return Job([program(name), *(f"--{key}={value}" for key, value in flags.items())], **QUIET)

    with start("etcd", etcd), start("kube-apiserver", api):
        wait_for(lambda: run("get", "namespace", "default").returncode == 0)
        run("apply", "--server-side", "-f", assets / "kuberay-crds").check_returncode()
        run("wait", "--for=condition=established", "crd", "--all").check_returncode()
        run("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted").check_returncode()
        yield run


@pytest.mark.parametrize("values", [TRIAL, PRODUCTION, EXTERNAL])
def test_the_api_server_accepts_the_chart_and_each_pod_as_restricted(kubectl, values):
    documents = render(values)
    # A CRD's schema does not check its pod templates as pods are checked.
    specs = [part for part in walk(documents) if "containers" in part]
    volumes = {"volumes": [{"name": "data", "emptyDir": {}}]}
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod-{n}"}, "spec": spec | volumes}
        for n, spec in enumerate(specs)
    ]
    done = kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", documents=documents + pods)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == len(documents + pods)


def test_the_api_server_would_notice_a_wrong_field(kubectl):
    [cluster] = [document for document in render({}) if document["kind"] == "RayCluster"]
    cluster["spec"]["autoscale"] = True
    assert (
        "unknown field"
        in kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", documents=[cluster]).stderr
    )


def test_the_serve_configs_fit_rays_schema_and_the_application():
    [service] = [document for document in render({}) if document["kind"] == "RayService"]
    for text in (service["spec"]["serveConfigV2"], (ROOT / "infra/serve.yaml").read_text()):
        [app] = ServeDeploySchema.model_validate(yaml.safe_load(text)).applications
        assert app.import_path == f"{application.__module__}:{application.__name__}"
        assert {deployment.name for deployment in app.deployments} <= {application(app.args)._bound_deployment.name}


def test_secrets_are_references_and_nothing_is_open():
    documents = render(TRIAL)
    for part in walk(documents):
        if any(word in str(part.get("name")) for word in ("PASSWORD", "TOKEN", "KEY")):
            assert "secretKeyRef" in part["valueFrom"]
        if "headGroupSpec" in part:
            assert part["authOptions"] == {"mode": "token", "secretName": "opforge"}
        for rule in part.get("ingress", ()):
            assert rule["from"]
    assert not [each for each in documents if each["kind"] in ("Secret", "Ingress") or "type" in each["spec"]]
    [job] = [document for document in documents if document["kind"] == "RayJob"]
    assert shlex.split(job["spec"]["entrypoint"]) == ["opforge", *ARGUMENTS]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"secretName": ""}, "secretName"),
        ({"clustre": {}}, "clustre"),
        ({"cluster": {"cpu": {"min": 9}}}, "cpu.min is above cpu.max"),
        ({"mlflow": {"bundled": False}}, "mlflow.uri is required"),
        ({"postgres": {"bundled": False, "uri": "postgresql://a:password@db/x"}}, "uri"),
    ],
)
def test_wrong_values_are_refused(values, message):
    done = helm(REQUIRED | values)
    assert done.returncode != 0
    assert message in done.stderr


def test_the_compose_file_needs_its_secrets_and_publishes_on_loopback_only():
    command = [program("docker-compose"), "--file", ROOT / "infra/compose.yaml", "--env-file", os.devnull, "config"]
    assert subprocess.run(command, env={}, **QUIET).returncode != 0
    names = "S3_ACCESS_KEY S3_SECRET_KEY RAY_AUTH_TOKEN OPFORGE_SERVE_TOKEN "
    names += "MLFLOW_PASSWORD MLFLOW_SECRET_KEY POSTGRES_PASSWORD"
    stack = yaml.safe_load(subprocess.check_output(command, env=dict.fromkeys(names.split(), "x")))
    assert {port["host_ip"] for service in stack["services"].values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }


def test_the_launcher_file_fits_rays_schema():
    config = yaml.safe_load((ROOT / "infra/cluster.yaml").read_text())
    validate_config(config)
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config(config | {"max_wrokers": 1})
