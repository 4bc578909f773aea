# A Kubernetes cluster on the Hosts of its namespace. docs/kubernetes-clusters.md lists the variables.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=10.244.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.96.0.0/16}"]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: SluiceCluster
    name: "${CLUSTER_NAME}"
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: "${CLUSTER_NAME}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceCluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  controlPlaneEndpoint: {host: "${ENDPOINT_ADDRESS}", port: 6443}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceMachineTemplate
metadata:
  name: "${CLUSTER_NAME}"
spec:
  template:
    spec:
      hostSelector:
        matchLabels: ${HOST_LABELS:=null}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: "${CLUSTER_NAME}"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: "${KUBERNETES_VERSION}"
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: SluiceMachineTemplate
        name: "${CLUSTER_NAME}"
  kubeadmConfigSpec:
    clusterConfiguration:
      imageRepository: ${IMAGE_REPOSITORY:=null}
      # Not empty, which Cluster API would refuse.
      apiServer:
        certSANs: ["${ENDPOINT_ADDRESS}"]
    # Left to themselves, kubeadm and the kubelet might take the endpoint for the host's own address.
    initConfiguration:
      localAPIEndpoint: {advertiseAddress: "{{ ds.meta_data.local_ipv4 }}"}
      nodeRegistration:
        kubeletExtraArgs: [{name: node-ip, value: "{{ ds.meta_data.local_ipv4 }}"}]
    joinConfiguration:
      controlPlane:
        localAPIEndpoint: {advertiseAddress: "{{ ds.meta_data.local_ipv4 }}"}
      nodeRegistration:
        kubeletExtraArgs: [{name: node-ip, value: "{{ ds.meta_data.local_ipv4 }}"}]
    preKubeadmCommands:
      - /etc/sluice/endpoint.sh prepare && systemctl enable --now sluice-endpoint || exit
      - systemctl enable --now containerd && systemctl enable kubelet || exit
      - sysctl --write net.ipv4.ip_forward=1
    files:
      - path: /etc/sysctl.d/90-sluice-kubernetes.conf
        content: "net.ipv4.ip_forward = 1\n"
      - path: /etc/systemd/system/sluice-endpoint.service
        content: |
          [Unit]
          Description=Holds the cluster's address on a control-plane host whose API server is ready
          Wants=network-online.target
          After=network-online.target

          [Service]
          RuntimeDirectory=sluice-endpoint
          ExecStart=/etc/sluice/endpoint.sh run
          ExecStopPost=/etc/sluice/endpoint.sh drop
          Restart=always
          RestartSec=2

          [Install]
          WantedBy=multi-user.target
      - path: /etc/sluice/keepalived.conf
        content: |
          global_defs {
            enable_script_security
            script_user root
            vrrp_version 3
          }
          vrrp_script api_server {
            script "/etc/sluice/endpoint.sh check"
            interval 3
            fall 2
            init_fail
            # A bonus, not a condition: the first host needs the address before it has an API server.
            weight 100
          }
          vrrp_instance endpoint {
            interface DEVICE
            virtual_router_id ROUTER
            priority 100
            virtual_ipaddress {
              ${ENDPOINT_ADDRESS}/32
            }
            track_script {
              api_server
            }
          }
      # Its own variables have no braces, or clusterctl would take them for the template's.
      - path: /etc/sluice/endpoint.sh
        permissions: "0755"
        content: |
          #!/bin/sh
          set -eu
          address='${ENDPOINT_ADDRESS}' folder=/run/sluice-endpoint
          device=$(ip -4 route show match "$address" scope link | awk '$2 == "dev" { print $3; exit }')
          fail() { echo "ENDPOINT_ADDRESS must be a free IPv4 address on the hosts' own network. $1" >&2; exit 1; }

          case $1 in
            prepare)
              [ -n "$device" ] || fail "This host has no link to $address."
              # Only the first host has this file. Whatever owns an address must answer ARP.
              if [ -e /run/kubeadm/kubeadm.yaml ]; then
                ip -4 route get "$address" | grep -q ^local && fail "$address is this host's own."
                ip neighbour flush to "$address"
                timeout 4 bash -c ': >"/dev/tcp/$0/6443"' "$address" 2>/dev/null || true
                ip neighbour show to "$address" | grep -q lladdr && fail "Another machine has $address."
              fi
              if ! command -v keepalived; then
                if command -v dnf; then dnf install -qy keepalived; else
                  apt-get update -q && apt-get install -qy --no-install-recommends keepalived
                fi
              fi ;;
            run)
              router='${VRRP_ID:=auto}'
              [ "$router" != auto ] || router=$(($(echo "$address" | cksum | cut -d' ' -f1) % 255 + 1))
              sed "s/DEVICE/$device/; s/ROUTER/$router/" /etc/sluice/keepalived.conf >$folder/conf
              exec keepalived --dont-fork --vrrp --dont-respawn --use-file $folder/conf \
                --pid $folder/pid --vrrp_pid $folder/vrrp.pid ;;
            drop)
              ip address delete "$address/32" dev "$device" 2>/dev/null || true ;;
            check)
              # The certificate does not name the loopback address.
              timeout 2 python3 -c 'import http.client, ssl
          server = http.client.HTTPSConnection("127.0.0.1", 6443, context=ssl._create_unverified_context())
          server.request("GET", "/readyz")
          raise SystemExit(server.getresponse().status != 200)' 2>/dev/null ;;
          esac
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-workers"
spec:
  template:
    spec:
      preKubeadmCommands:
        - systemctl enable --now containerd && systemctl enable kubelet || exit
        - sysctl --write net.ipv4.ip_forward=1
      files:
        - path: /etc/sysctl.d/90-sluice-kubernetes.conf
          content: "net.ipv4.ip_forward = 1\n"
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: [{name: node-ip, value: "{{ ds.meta_data.local_ipv4 }}"}]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: "${CLUSTER_NAME}-workers"
  annotations:
    # Not spec.replicas, which would undo every move each time that this is applied.
    sluice.dev/initial-replicas: "${WORKER_MACHINE_COUNT}"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels: {}
  rollout:
    strategy:
      type: RollingUpdate
      # The default, a surge of one, would wait for ever in a pool with no free Host.
      rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      clusterName: "${CLUSTER_NAME}"
      version: "${KUBERNETES_VERSION}"
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: "${CLUSTER_NAME}-workers"
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: SluiceMachineTemplate
        name: "${CLUSTER_NAME}"
