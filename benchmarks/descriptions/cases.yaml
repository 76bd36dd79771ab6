# Four prompts for each tool, and four that need none. Written and labelled by a model, before any run.
agent: shop.py
cases:
  - {prompt: "How much is the walnut bookcase?", calls: [product_info]}
  - {prompt: "What is the garden chair made of?", calls: [product_info]}
  - {prompt: "Will the corner sofa fit in a gap of two metres?", calls: [product_info]}
  - {prompt: "I'd like the dimensions of the pine wardrobe.", calls: [product_info]}
  - {prompt: "Do you still have the brass floor lamp?", calls: [inventory_info]}
  - {prompt: "Is the blue armchair sold out?", calls: [inventory_info]}
  - {prompt: "I need twelve bar stools. Have you got that many?", calls: [inventory_info]}
  - {prompt: "When will the glass coffee table be back?", calls: [inventory_info]}
  - {prompt: "What did I buy in order B204?", calls: [{order_info: {order_id: B204}}]}
  - {prompt: "How much was I charged for C771?", calls: [{order_info: {order_id: C771}}]}
  - {prompt: "Did I pay for order D318 by card?", calls: [{order_info: {order_id: D318}}]}
  - {prompt: "Was there a mirror in my order E950?", calls: [{order_info: {order_id: E950}}]}
  - {prompt: "Where is my order F112?", calls: [{shipment_info: {order_id: F112}}]}
  - {prompt: "When will order G463 get here?", calls: [{shipment_info: {order_id: G463}}]}
  - {prompt: "Which courier has H805?", calls: [{shipment_info: {order_id: H805}}]}
  - {prompt: "Any update on order J227? It still hasn't come.", calls: [{shipment_info: {order_id: J227}}]}
  - {prompt: "Please cancel order K539.", calls: [{update_order: {order_id: K539}}]}
  - {prompt: "I changed my mind and don't want L684 any more.", calls: [{update_order: {order_id: L684}}]}
  - {prompt: "Order M190 was a mistake, call it off.", calls: [{update_order: {order_id: M190}}]}
  - {prompt: "Stop order N376, I found it cheaper elsewhere.", calls: [{update_order: {order_id: N376}}]}
  - {prompt: "Good morning!", calls: []}
  - {prompt: "Thanks, that was all.", calls: []}
  - {prompt: "How do you say 'table' in French?", calls: []}
  - {prompt: "Give me a tip for keeping a room tidy.", calls: []}
