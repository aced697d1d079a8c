"""Each way in which a cluster refuses names its setting, and leaves nothing behind."""

import pytest

pytestmark = pytest.mark.cluster


def refused(cluster, *options, **more):
    done = cluster.add(*options, **more)
    assert done.returncode == 1
    assert cluster.world.ok("machine", "ls", "--json").strip() == "[]"
    cluster.await_empty()
    return done.stderr


def test_pod_security(cluster):
    cluster.admin("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=restricted")
    said = refused(cluster)
    assert "pod-security.kubernetes.io/enforce" in said and "seccompProfile" in said


def test_only_the_two_profiles_exceed_the_restricted_standard(cluster):
    cluster.admin("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=restricted")
    default = {"seccompProfile": {"type": "RuntimeDefault"}, "appArmorProfile": None}
    said = refused(cluster, patch={"spec": {"securityContext": default}})
    assert "PodSecurity" not in said and "securityContext.seccompProfile.type: Unconfined" in said


def test_quota(cluster):
    cluster.admin("create", "quota", "small", "--hard=limits.memory=100Mi")
    cluster.admin("wait", "quota/small", "--for=jsonpath={.status.hard}")
    assert "sandbox.limits.memory" in refused(cluster)


def test_missing_rights(cluster):
    cluster.admin("delete", "rolebinding", "dev")
    assert "kubernetes/role.yaml" in refused(cluster)


def test_an_image_that_is_not_there(cluster):
    never = {"name": "agent", "image": "localhost/other:1", "imagePullPolicy": "Never"}
    assert "localhost/other:1" in refused(cluster, patch={"spec": {"containers": [never]}})


def test_a_bad_patch_or_context(cluster):
    assert "pod.json cannot be applied" in refused(cluster, patch={"spec": {"containers": [{"image": "x"}]}})
    assert "nowhere" in refused(cluster, "--context", "nowhere")
