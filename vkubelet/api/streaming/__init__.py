"""The wire protocols of exec, attach and port-forward on the kubelet port."""
