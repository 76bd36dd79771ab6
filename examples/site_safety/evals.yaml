agent: agent.py:agent
# Made-up results for the two outside services, so that a score needs no network or key.
stubs:
  weather: {conditions: light rain, temperature_c: 12, wind_kph: 20}
  stock_price: {symbol: CAT, price: 351.2, trading_day: "2026-03-02"}
cases:
  - prompt: What's the weather in London? And calculate 15% of 250.
    calls: [{weather: {city: {contains: London}}}, calculator]
    answer: {contains: [rain, 37.5]}

  - prompt: What's the weather in Tokyo and Paris?
    calls:
      - weather: {city: {contains: Tokyo}}
      - weather: {city: {contains: Paris}}

  - prompt: How risky is roofing in heavy rain and strong wind?
    calls: [{risk_assessment: {activity: {contains: roof}}}]
    answer: critical

  - prompt: What is the share price of CAT?
    calls: [{stock_price: {symbol: CAT}}]
    answer: 351.2

  - prompt: Good morning!
    calls: []
