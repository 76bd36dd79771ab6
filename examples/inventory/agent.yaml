# yaml-language-server: $schema=../../docs/agent.schema.json
name: inventory
instructions: >-
  You answer questions about stock, in the user's language.
  You cannot see prices or orders: say so when you are asked about them.
limits: {steps: 5}
tools:
  - calculator
  - wikipedia:
      base_url: ${SERVICES_URL:-https://en.wikipedia.org}
  - http:
      name: query_inventory
      description: >-
        Look up how many units of a product are in stock, by its name. Returns stock and warehouse.
        Use it when asked whether a product is available, how many are left, or where it is kept.
        Do not use it for prices or orders.
      url: ${INVENTORY_URL:-http://127.0.0.1:8765}/inventory
      query:
        product: "{{ $fromAI('productName', 'The name of the product as the user wrote it, not translated.') }}"
      examples:
        How many staplers are in stock?: {productName: stapler}
        打印机还有库存吗？: {productName: 打印机}
