# All that agentdeck needs in its namespace. Bind it to the person who runs the agents:
#   kubectl -n agents apply -f kubernetes/role.yaml
#   kubectl -n agents create rolebinding agentdeck --role agentdeck --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: agentdeck
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get] # a WebSocket is opened with get
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get, list, patch, delete] # patch notes the agent's last state
