apiVersion: v1
kind: Service
metadata:
  name: echo
  annotations:
    networking.gke.io/load-balancer-type: Internal
spec:
  type: LoadBalancer
  loadBalancerClass: trimtab.dev/gcp
  loadBalancerSourceRanges:
    - 10.0.0.0/8
  selector:
    app: echo
  ports:
    - port: 7007
