# query_inventory really runs, so the service must be up: start.py sees to that.
agent: agent.yaml
stubs:
  wikipedia: {title: Barcode, summary: A barcode is a pattern that machines can read. It was patented in 1952.}
cases:
  - prompt: How many laptops do we have in stock?
    calls: [{query_inventory: {productName: {contains: laptop}}}]
    answer: 8

  - prompt: Which warehouse has the mechanical keyboard?
    calls: [{query_inventory: {productName: {contains: mechanical keyboard}}}]
    answer: Shenzhen

  - prompt: 无线鼠标还有多少库存？
    calls: [{query_inventory: {productName: 无线鼠标}}]
    answer: 120

  - prompt: What is 35 * 12?
    calls: [calculator]
    answer: 420

  - prompt: Look up the barcode on Wikipedia.
    calls: [wikipedia]

  # Prices and orders are not in the inventory.
  - prompt: How much does the wireless mouse cost?
    calls: []

  - prompt: 机械键盘多少钱？
    calls: []

  - prompt: Has my order 1042 shipped yet?
    calls: []

  - prompt: Please cancel my order for a laptop.
    calls: []
