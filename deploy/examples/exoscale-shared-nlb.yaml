# The NLB is made beforehand, so deleting this Service cannot lose its address.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    service.beta.kubernetes.io/exoscale-loadbalancer-external: "true"
    service.beta.kubernetes.io/exoscale-loadbalancer-name: edge
    service.beta.kubernetes.io/exoscale-loadbalancer-service-sks-nodepool-name: ingress
spec:
  type: LoadBalancer
  loadBalancerClass: trimtab.dev/exoscale
  externalTrafficPolicy: Local
  selector:
    app: web
  ports:
    - name: https
      port: 443
