package lapse.spring;

import java.io.IOException;
import java.lang.reflect.Type;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.util.ClassUtils;

/** Payloads, by the application's own mapper: Jackson 2 under Boot 3, Jackson 3 under Boot 4. */
interface Json {
  Object read(String json, Type type) throws IOException;

  String write(Object value) throws IOException;

  static Json of(BeanFactory beans) {
    if (ClassUtils.isPresent("tools.jackson.databind.json.JsonMapper", Json.class.getClassLoader())
        && Jackson3.isIn(beans)) {
      return new Jackson3(beans);
    }
    return new Jackson2(beans);
  }

  final class Jackson2 implements Json {
    private final com.fasterxml.jackson.databind.ObjectMapper mapper;

    Jackson2(BeanFactory beans) {
      mapper = beans.getBean(com.fasterxml.jackson.databind.ObjectMapper.class);
    }

    @Override
    public Object read(String json, Type type) throws IOException {
      return mapper.readValue(json, mapper.constructType(type));
    }

    @Override
    public String write(Object value) throws IOException {
      return mapper.writeValueAsString(value);
    }
  }

  final class Jackson3 implements Json {
    private final tools.jackson.databind.json.JsonMapper mapper;

    Jackson3(BeanFactory beans) {
      mapper = beans.getBean(tools.jackson.databind.json.JsonMapper.class);
    }

    static boolean isIn(BeanFactory beans) {
      return beans.getBeanProvider(tools.jackson.databind.json.JsonMapper.class).stream()
          .findAny()
          .isPresent();
    }

    @Override
    public Object read(String json, Type type) {
      return mapper.readValue(json, mapper.constructType(type));
    }

    @Override
    public String write(Object value) {
      return mapper.writeValueAsString(value);
    }
  }
}
