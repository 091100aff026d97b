code: en
