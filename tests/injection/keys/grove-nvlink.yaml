pod: |
  spec:
    containers:
      - {name: model, image: vllm:1, resources: {claims: [{name: gpus}, {name: mnnvl-claim}]}}
    resourceClaims:
      - {name: gpus, resourceClaimTemplateName: four-gb200}
      - {name: mnnvl-claim, resourceClaimTemplateName: chat-0-default}
same:
  another replica: {chat-0: chat-1}
different:
  device: {four-gb200: four-gb300}
