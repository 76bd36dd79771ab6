product_info: {description: Query product info, parameters: {product: ""}}
inventory_info: {description: Query inventory info, parameters: {product: ""}}
order_info: {description: Query order info, parameters: {order_id: ""}}
shipment_info: {description: Query shipment info, parameters: {order_id: ""}}
update_order: {description: Update order, parameters: {order_id: ""}}
