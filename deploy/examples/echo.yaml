# Without a class, it is served by a controller that runs with --default-class.
# Otherwise add `loadBalancerClass: trimtab.dev/<cloud>` to the spec.
apiVersion: v1
kind: Service
metadata:
  name: echo
spec:
  type: LoadBalancer
  selector:
    app: echo
  ports:
    - name: tcp
      port: 7007
    - name: udp
      port: 7007
      protocol: UDP
