agent: agent.py:agent
cases:
  - prompt: What is the length of the word dog?
    calls: [{get_text_length: {text: dog}}]
    answer: 3

  - prompt: How many characters are in "hello world"?
    calls: [{get_text_length: {text: hello world}}]
    answer: 11

  - prompt: Good morning!
    calls: []
