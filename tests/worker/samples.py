"""Tools and formats that many tests ask for."""

import json


def tool(name, parameters=None, description=None):
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def tagged(name, arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [tool("weather", CITY, "What the sky does"), tool("time")]
JSON_OBJECT = {"type": "json_object"}
